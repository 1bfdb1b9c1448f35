"""The shape of a tensor, and the ways in which callers spell sizes and dimensions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from typing import Any, SupportsIndex, TypeAlias, TypeVar, cast, overload

from ctorch.dispatch import Shape
from ctorch.dispatch.naming import package_name

Dims: TypeAlias = int | Sequence[int] | None
SizeArgument: TypeAlias = int | Sequence[int]
_Number = TypeVar("_Number", int, float)
Function = TypeVar("Function", bound=Callable[..., Any])


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple of ints."""

    __slots__ = ()

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: tuple[int, ...]) -> Size:  # type: ignore[override]
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"{package_name()}.Size({list(self)})"


def as_ints(caller: str, values: Sequence[Any]) -> Shape:
    """The integers of `f(2, 3)` or `f((2, 3))`, given the tuple of arguments."""
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        values = values[0]
    for value in values:
        if type(value) is not int:
            break
    else:
        return tuple(values)
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{caller}: expected integers, got {list(values)}") from None


def as_pair(caller: str, name: str, value: int | Sequence[int]) -> tuple[int, int]:
    """A setting for height and width, given as one integer or two."""
    if type(value) is int:
        return value, value
    if type(value) is tuple and len(value) == 2 and type(value[0]) is type(value[1]) is int:
        return value
    values = as_ints(caller, (value,))
    if len(values) not in (1, 2):
        raise RuntimeError(f"{caller}: {name} must be one integer or two, got {value}")
    return values[0], values[-1]


def wrap_dim(caller: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. A rank-0 tensor accepts 0 and -1."""
    if type(dim) is not int:
        (dim,) = as_ints(caller, [[dim]])
    count = ndim or 1
    if not -count <= dim < count:
        raise IndexError(
            f"{caller}: dimension out of range (expected to be in range of "
            f"[{-count}, {count - 1}], but got {dim})"
        )
    return dim % count


@cache
def all_dims(ndim: int) -> Shape:
    return tuple(range(ndim))


def wrap_dims(caller: str, dims: Dims, ndim: int) -> Shape:
    """The dimensions to reduce, sorted. None or an empty sequence means all of them."""
    if dims is None:
        return all_dims(ndim)
    if type(dims) is int and -ndim <= dims < ndim:
        return (dims % ndim,)
    wrapped = [wrap_dim(caller, dim, ndim) for dim in as_ints(caller, (dims,))]
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{caller}: a dimension appears more than once in {dims}")
    return tuple(sorted(wrapped) if wrapped and ndim else range(ndim))


def dim_or_axis(caller: str, dim: Any, axis: Any) -> Any:
    """Whichever of `dim` and NumPy's name for it is not None."""
    if dim is not None and axis is not None:
        raise TypeError(f"{caller}: got both dim and axis, which are one argument; give only one")
    return axis if dim is None else dim


def taking_axis(function: Function) -> Function:
    """Let `function` take NumPy's `axis` and `keepdims` too, as PyTorch's functions do."""

    @wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            for theirs, ours in (("axis", "dim"), ("keepdims", "keepdim")):
                if theirs in kwargs and ours not in kwargs:
                    kwargs[ours] = kwargs.pop(theirs)
        return function(*args, **kwargs)

    return cast(Function, renaming)


def sym_max(a: _Number, b: _Number) -> _Number:
    """The larger of the numbers `a` and `b`, which is a float if either is."""
    return _chosen("sym_max", max, a, b)


def sym_min(a: _Number, b: _Number) -> _Number:
    """The smaller of the numbers `a` and `b`, which is a float if either is."""
    return _chosen("sym_min", min, a, b)


def _chosen(caller: str, choose: Callable[..., Any], a: _Number, b: _Number) -> Any:
    if not (isinstance(a, Real) and isinstance(b, Real)):
        raise AssertionError(
            f"{caller}: expected numbers, got {type(a).__name__} and {type(b).__name__}; for "
            "tensors use maximum() or minimum()"
        )
    are_whole = isinstance(a, Integral) and isinstance(b, Integral)
    return choose(a, b) if are_whole else float(choose(a, b))
