"""What the user lets kernels trade for speed. `ctorch.backends` sets it, and plugins read it."""

from __future__ import annotations

import warnings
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
    # What an op that has no repeatable kernel does: 0 runs, 1 warns and 2 raises.
    determinism_level: int = 0

    @property
    def wants_repeatable(self) -> bool:
        """Whether either switch asks for repeatable algorithms."""
        return self.deterministic or self.determinism_level > 0


current = Preferences()
# Equal preferences are one object, so that switching back finds what was cached.
_known = {repr(current): current}
# Called before `current` is replaced, by whoever holds back ops that were called under it.
before_change: list[Callable[[], None]] = []


def update(**changes: bool | int | str) -> None:
    """Change fields of `current`, for the whole process."""
    global current
    changed = replace(current, **changes)  # type: ignore[arg-type]
    for listener in before_change:
        listener()
    current = _known.setdefault(repr(changed), changed)


def note_unrepeatable(op: str) -> None:
    """A kernel calls this before it computes a result that may differ from run to run."""
    if current.determinism_level:
        message = (
            f"{op}: does not have a deterministic implementation on this device, but "
            "use_deterministic_algorithms is on. Pass it warn_only=True, or run this op on the CPU"
        )
        if current.determinism_level == 2:
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)
