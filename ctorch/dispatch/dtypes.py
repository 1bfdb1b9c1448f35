"""The ten element types and how they combine."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any, Final

import numpy as np

BOOLEAN, INTEGRAL, FLOATING = range(3)


class dtype:
    """The type of a tensor's elements. There is one object per type, so compare with `is`."""

    is_complex: Final = False

    def __init__(self, name: str, kind: int, itemsize: int, is_signed: bool = True) -> None:
        self.name: Final = name
        self.kind: Final = kind
        self.itemsize: Final = itemsize
        self.is_signed: Final = is_signed
        self.is_floating_point: Final = kind == FLOATING
        # Whether a tensor of this dtype can carry a gradient, which is not only for floats to do.
        self.is_differentiable: Final = kind >= FLOATING

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype with the same bits."""
        if self.name == "bfloat16":
            import ml_dtypes  # late: importing it takes several times as long as NumPy

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return f"ctorch.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_named, (self.name,)


bool_ = dtype("bool", BOOLEAN, 1, is_signed=False)
uint8 = dtype("uint8", INTEGRAL, 1, is_signed=False)
int8 = dtype("int8", INTEGRAL, 1)
int16 = dtype("int16", INTEGRAL, 2)
int32 = dtype("int32", INTEGRAL, 4)
int64 = dtype("int64", INTEGRAL, 8)
float16 = dtype("float16", FLOATING, 2)
bfloat16 = dtype("bfloat16", FLOATING, 2)
float32 = dtype("float32", FLOATING, 4)
float64 = dtype("float64", FLOATING, 8)

# Plugins claim dtypes with these tuples, so they never change: a new dtype joins none of them.
HALF_DTYPES: tuple[dtype, ...] = (float16, bfloat16)
FLOAT_DTYPES = (*HALF_DTYPES, float32, float64)
INTEGER_DTYPES: tuple[dtype, ...] = (uint8, int8, int16, int32, int64)
NUMERIC_DTYPES = INTEGER_DTYPES + FLOAT_DTYPES
ALL_DTYPES = (bool_, *NUMERIC_DTYPES)

_BY_NAME = {each.name: each for each in ALL_DTYPES}


def dtype_named(name: str) -> dtype:
    """The dtype called `name`, such as "float32"."""
    if name not in _BY_NAME:
        raise TypeError(f"ctorch has no dtype {name}; convert to one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


@cache
def dtype_from_numpy(numpy_dtype: np.dtype[Any]) -> dtype:
    """The dtype that matches a NumPy dtype."""
    return dtype_named(numpy_dtype.name)


def dispatch_dtype(first: dtype, arguments: Iterable[object]) -> dtype:
    """The dtype that picks a call's kernel: `first`, unless one of `arguments` is a newer dtype.

    So a kernel for `cast` or `copy_` meets only dtypes that its plugin has heard of.
    """
    dtypes = (each for each in (first, *arguments) if isinstance(each, dtype))
    return next((each for each in dtypes if each not in ALL_DTYPES), first)


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype of the higher kind (bool, integer, float) that holds both."""
    if type1 is type2:
        return type1
    if type1.kind != type2.kind:
        return type1 if type1.kind > type2.kind else type2
    if type1.itemsize == type2.itemsize:  # uint8 with int8, or float16 with bfloat16
        return float32 if type1.is_floating_point else int16
    return type1 if type1.itemsize > type2.itemsize else type2


def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result of dtype `from_` may be written into a tensor of dtype `to`."""
    return from_.kind <= to.kind


def accumulation_dtype(element: dtype) -> dtype:
    """The dtype that arithmetic on `element` is carried out in: float32 for the half types."""
    return float32 if element in HALF_DTYPES else element
