"""What the user lets kernels trade for speed. `ctorch.backends` sets it, and plugins read it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace


@dataclass(frozen=True, eq=False)
class Preferences:
    """Replaced but never changed, so a plugin can key its caches on the object."""

    # "high" and "medium" let float32 products round their operands, to 10 and 7 bits of mantissa.
    float32_matmul_precision: str = "highest"
    convolution_tf32: bool = True  # whether float32 convolutions may round theirs to 10
    vendor_layers: bool = True  # whether the vendor's library of layers may be used
    benchmark: bool = False  # whether algorithms may be timed to choose one
    deterministic: bool = False  # whether only repeatable algorithms may be chosen


current = Preferences()
# Equal preferences are one object, so that switching back finds what was cached.
_known = {repr(current): current}
# Called before `current` is replaced, by whoever holds back ops that were called under it.
before_change: list[Callable[[], None]] = []


def update(**changes: bool | str) -> None:
    """Change fields of `current`, for the whole process."""
    global current
    changed = replace(current, **changes)  # type: ignore[arg-type]
    for listener in before_change:
        listener()
    current = _known.setdefault(repr(changed), changed)
