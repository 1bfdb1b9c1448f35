"""What a generated kernel works on. Each is passed by keyword, which names it in the body.

A launch takes one argument for each array, `Number`, `Struct` and None, in the keywords' order.
The others are fixed when it is planned: a `Counter`, a `Fault`, and a Python int, float or bool,
which the body sees as an `Index`, a `Real` or a `constexpr bool`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ctorch import dispatch
from ctorch.dispatch import Op, Shape, dtype
from ctorch_cuda_cupy.runtime.arrays import Layout
from ctorch_cuda_cupy.runtime.faults import Fault

BYTE = 8  # bits
C_TYPES = {
    dispatch.bool_: "bool",
    dispatch.uint8: "unsigned char",
    dispatch.int8: "signed char",
    dispatch.int16: "short",
    dispatch.int32: "int",
    dispatch.int64: "long long",
    dispatch.float16: "Half",
    dispatch.bfloat16: "BFloat",
    dispatch.float32: "float",
    dispatch.float64: "double",
}


@dataclass(frozen=True)
class Write:
    """An array whose element the body assigns. A bare `Layout` is one that it reads."""

    layout: Layout


class Update(Write):
    """An array whose element the body reads and assigns."""


@dataclass(frozen=True)
class Whole:
    """An array that the body indexes for itself, through a plain pointer."""

    layout: Layout


@dataclass(frozen=True)
class Images:
    """A 4-d array, of which the body reads some pixels in its element's own image, as `name(at)`.

    `pixels` is a type from windows.cuh. The operands `y`, `x`, `height` and `width` place it.
    """

    layout: Layout
    pixels: str


@dataclass(frozen=True)
class Bits:
    """Bytes with a bit for each element of `elements`, in memory order. The body sees a bool."""

    layout: Layout
    elements: Layout


class WriteBits(Bits):
    """Bits that the body assigns. Each thread of the loop must take whole bytes of them."""


@dataclass(frozen=True)
class Counter:
    """The sum of the element's coordinates times `strides`."""

    strides: Shape

    @staticmethod
    def along(dim: int, rank: int) -> Counter:
        """One coordinate."""
        return Counter(tuple(int(each == dim) for each in range(rank)))


@dataclass(frozen=True)
class Number:
    """A Python float, or for the other dtypes an int, that is given at each launch."""

    dtype: dtype


@dataclass(frozen=True)
class Struct:
    """A `numpy.void` that is passed by value as the C type `name`."""

    name: str


Operand: TypeAlias = (
    Layout | Write | Whole | Images | Bits | Counter | Number | Struct | Fault | float | None
)


def generated_dtypes(op: Op) -> list[dtype]:
    """Those of the op's dtypes that generated kernels take."""
    return [each for each in op.dtypes if each in C_TYPES]


def layout_in(operand: Operand) -> Layout | None:
    if isinstance(operand, Write | Whole | Images | Bits):
        return operand.layout
    return operand if isinstance(operand, Layout) else None


def bytes_of(operands: Mapping[str, Operand]) -> int:
    """The memory that one pass over the arrays moves. An element that is broadcast counts once."""
    return sum(
        min(layout.size, layout.span) * layout.dtype.itemsize * (1 + isinstance(each, Update))
        for each in operands.values()
        if (layout := layout_in(each)) is not None
    )


def wide_type(element: dtype) -> str:
    """The C type that `element` is computed in."""
    return f"Wide<{C_TYPES[element]}>"
