"""The element types and how they combine."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any, Final

import numpy as np

from ctorch.dispatch.naming import package_name

BOOLEAN, INTEGRAL, FLOATING, COMPLEX = range(4)


class dtype:
    """The type of a tensor's elements. There is one object per type, so compare with `is`.

    Use those that exist, such as `ctorch.float32`. Each has a `name`, an `itemsize` in bytes, and
    the flags `is_floating_point`, `is_complex` and `is_signed`.
    """

    is_complex: bool

    def __init__(self, name: str, kind: int, itemsize: int, is_signed: bool = True) -> None:
        self.name: Final = name
        self.kind: Final = kind
        self.itemsize: Final = itemsize
        self.is_signed: Final = is_signed
        self.is_floating_point: Final = kind == FLOATING
        self.is_complex = kind == COMPLEX
        # Whether a tensor of this dtype can carry a gradient, which is not only for floats to do.
        self.is_differentiable: Final = kind >= FLOATING

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype with the same bits."""
        if self is bfloat16 or self in FLOAT8_DTYPES:
            import ml_dtypes  # late: importing it takes several times as long as NumPy

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(self.name)

    def to_real(self) -> dtype:
        """The dtype of a complex dtype's two parts. Any other dtype is its own."""
        return float32 if self is complex64 else float64 if self is complex128 else self

    def to_complex(self) -> dtype:
        """The smallest complex dtype whose parts hold this one's values."""
        if not self.is_differentiable:
            raise RuntimeError(f"to_complex: {self.name} has no complex counterpart")
        return complex128 if self.to_real() is float64 else complex64

    def __repr__(self) -> str:
        return f"{package_name()}.{self.name}"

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
complex64 = dtype("complex64", COMPLEX, 8)
complex128 = dtype("complex128", COMPLEX, 16)
uint16 = dtype("uint16", INTEGRAL, 2, is_signed=False)
uint32 = dtype("uint32", INTEGRAL, 4, is_signed=False)
uint64 = dtype("uint64", INTEGRAL, 8, is_signed=False)
float8_e4m3fn = dtype("float8_e4m3fn", FLOATING, 1)
float8_e4m3fnuz = dtype("float8_e4m3fnuz", FLOATING, 1)
float8_e5m2 = dtype("float8_e5m2", FLOATING, 1)
float8_e5m2fnuz = dtype("float8_e5m2fnuz", FLOATING, 1)
float8_e8m0fnu = dtype("float8_e8m0fnu", FLOATING, 1, is_signed=False)

# Plugins claim dtypes with these tuples, so they never change: a new dtype joins none of them.
HALF_DTYPES: tuple[dtype, ...] = (float16, bfloat16)
FLOAT_DTYPES = (*HALF_DTYPES, float32, float64)
INTEGER_DTYPES: tuple[dtype, ...] = (uint8, int8, int16, int32, int64)
NUMERIC_DTYPES = INTEGER_DTYPES + FLOAT_DTYPES
ALL_DTYPES = (bool_, *NUMERIC_DTYPES)
COMPLEX_DTYPES: tuple[dtype, ...] = (complex64, complex128)

# These may grow, so they are no plugin's claim.
INEXACT_DTYPES = FLOAT_DTYPES + COMPLEX_DTYPES
FLOAT8_DTYPES: tuple[dtype, ...] = (
    float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu
)  # fmt: skip
# Tensors of these are stored, moved, compared for equality and cast, but take no arithmetic.
STORAGE_DTYPES = (uint16, uint32, uint64, *FLOAT8_DTYPES)
KNOWN_DTYPES = ALL_DTYPES + COMPLEX_DTYPES + STORAGE_DTYPES

_BY_NAME = {each.name: each for each in KNOWN_DTYPES}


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
    """The smallest dtype of the higher kind (bool, integer, float, complex) that holds both."""
    if type1 is type2:
        return type1
    pair = type1, type2
    if any(each in FLOAT8_DTYPES for each in pair) or (
        any(each in STORAGE_DTYPES for each in pair) and FLOATING not in (type1.kind, type2.kind)
    ):
        raise RuntimeError(
            f"promotion of {type1.name} with {type2.name} is not supported; convert one to the "
            "other's dtype, or both to a wider one, with .to(dtype)"
        )
    if COMPLEX in (type1.kind, type2.kind):
        return promote_types(type1.to_real(), type2.to_real()).to_complex()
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
