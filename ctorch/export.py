"""`Dim`, which names a size that `ctorch.onnx.export` leaves open."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

__all__ = ["Dim", "dims"]


@dataclass(frozen=True)
class Dim:
    """An open size for `dynamic_shapes`. Dimensions that share a name are equal.

    The model need only work for sizes from `min` to `max`. `Dim.DYNAMIC` is an open size without a
    name, `Dim.AUTO` is open only if the model allows it, and `Dim.STATIC` is fixed.
    """

    name: str
    _: KW_ONLY
    min: int | None = None
    max: int | None = None

    AUTO: ClassVar[Dim]
    DYNAMIC: ClassVar[Dim]
    STATIC: ClassVar[Dim]

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            raise TypeError(f"Dim: the label of an axis must be a name, got {self.name!r}")
        if self.max is not None and self.max < max(self.min or 1, 1):
            raise ValueError(f"Dim: no size of {self.name} is from {self.min or 1} to {self.max}")


Dim.AUTO, Dim.DYNAMIC, Dim.STATIC = Dim("AUTO"), Dim("DYNAMIC"), Dim("STATIC")


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A `Dim` for each of `names`, all for sizes from `min` to `max`."""
    return tuple(Dim(name, min=min, max=max) for name in names)
