"""Padding as layers. `padding` is one amount for every side, or as `functional.pad` takes it."""

from __future__ import annotations

from typing import ClassVar

from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules._printing import settings
from ctorch.nn.modules.module import Module
from ctorch.nn.modules.utils import Ints, repeated

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value = 0.0

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class ConstantPad1d(_ConstantPadNd):
    """Surrounds a sequence with `value`.

    `padding` is one amount for both ends, or (left, right).
    """

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Surrounds an image with `value`.

    `padding` is one amount for every side, or (left, right, top, bottom).
    """

    _rank = 2


class ZeroPad1d(_PadNd):
    """Surrounds a sequence with zeros.

    `padding` is one amount for both ends, or (left, right).
    """

    _rank = 1


class ZeroPad2d(_PadNd):
    """Surrounds an image with zeros.

    `padding` is one amount for every side, or (left, right, top, bottom).
    """

    _rank = 2


class ReflectionPad1d(_PadNd):
    """Surrounds a sequence with its mirror image, without repeating the edge.

    `padding` is one amount for both ends, or (left, right).
    """

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Surrounds an image with its mirror image, without repeating the edge.

    `padding` is one amount for every side, or (left, right, top, bottom).
    """

    _rank, _mode = 2, "reflect"


class ReplicationPad1d(_PadNd):
    """Surrounds a sequence with copies of its edge.

    `padding` is one amount for both ends, or (left, right).
    """

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Surrounds an image with copies of its edge.

    `padding` is one amount for every side, or (left, right, top, bottom).
    """

    _rank, _mode = 2, "replicate"


class ConstantPad3d(_ConstantPadNd):
    """Surrounds a volume with `value`.

    `padding` is one amount for every side, or (left, right, top, bottom, front, back).
    """

    _rank = 3


class ZeroPad3d(_PadNd):
    """Surrounds a volume with zeros.

    `padding` is one amount for every side, or (left, right, top, bottom, front, back).
    """

    _rank = 3


class ReflectionPad3d(_PadNd):
    """Surrounds a volume with its mirror image, without repeating the edge.

    `padding` is one amount for every side, or (left, right, top, bottom, front, back).
    """

    _rank, _mode = 3, "reflect"


class ReplicationPad3d(_PadNd):
    """Surrounds a volume with copies of its edge.

    `padding` is one amount for every side, or (left, right, top, bottom, front, back).
    """

    _rank, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Surrounds a sequence with its own opposite ends.

    `padding` is one amount for both ends, or (left, right).
    """

    _rank, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Surrounds an image with its own opposite ends.

    `padding` is one amount for every side, or (left, right, top, bottom).
    """

    _rank, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Surrounds a volume with its own opposite ends.

    `padding` is one amount for every side, or (left, right, top, bottom, front, back).
    """

    _rank, _mode = 3, "circular"
