"""From a formula to a pointwise kernel, and copies. NumPy starts small ones sooner."""

from collections.abc import Callable
from itertools import product, zip_longest
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import as_strided

from ctorch.dispatch import host_memory

from ...codegen.tasks import planner
from ...codegen.values import Value
from ...runtime import recorder
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..loops.maps import Formula, plan_map
from ..loops.walks import Array, DType, Operand, Shape, is_walkable

SMALLEST = 2048  # elements
SMALLEST_PLAIN = 32768  # for what NumPy does in one vector instruction
SMALLEST_BROADCAST = 1 << 17
MOST_ROLLED_AXES = 6
SMALLEST_FILLED = 1 << 19
REAL_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
BOOLEAN = np.dtype(np.bool_)

Layout = tuple[DType, Shape, Shape]  # an array's dtype, shape and strides


def identity(x: Value) -> Value:
    return x


def unary(compute: Callable[..., Any], is_plain: bool) -> Callable[..., Any]:
    """A kernel that passes small arrays on, and gives `compute` the rest."""

    def kernel(input: Array, out: Array | None = None) -> Any:
        if input.size < (SMALLEST_PLAIN if is_plain else SMALLEST):
            return NotImplemented
        return compute(input, out=out)

    return kernel


def binary(compute: Callable[..., Any], is_plain: bool) -> Callable[..., Any]:
    """`unary` for two operands, of which one may be a number."""

    def kernel(input: Any, other: Any, out: Array | None = None) -> Any:
        smallest = SMALLEST_PLAIN if is_plain else SMALLEST
        left = input.size if type(input) is ndarray else 0
        right = other.size if type(other) is ndarray else 0
        is_short = left < smallest and right < smallest
        if is_short and (left * right < SMALLEST_BROADCAST or not is_large_together(input, other)):
            return NotImplemented
        return compute(input, other, out=out)

    return kernel


def is_large_together(input: Array, other: Array) -> bool:
    """Whether two small arrays broadcast to a large result, as a row and a column may."""
    if input.size * other.size < SMALLEST_BROADCAST:
        return False
    return (
        prod(map(max, zip_longest(input.shape[::-1], other.shape[::-1], fillvalue=1)))
        >= SMALLEST_BROADCAST
    )


def is_small(*operands: Any, smallest: int = 0) -> bool:
    smallest = smallest or SMALLEST
    for operand in operands:  # noqa: SIM110 (a generator would double the cost of declining)
        if type(operand) is ndarray and operand.size >= smallest:
            return False
    return True


def as_arrays(*operands: Any) -> tuple[Array, ...]:
    """Numbers take the dtype of the first array."""
    dtype = next(each.dtype for each in operands if isinstance(each, np.ndarray))
    with np.errstate(over="ignore"):
        return tuple(np.asarray(each, getattr(each, "dtype", dtype)) for each in operands)


def _copy(source: Array, target: Array | None) -> Any:
    """Convert between float32 and float64, or move the bits of any one dtype."""
    if target is None or source.dtype == target.dtype:
        return apply(
            identity, 0, (source,), target, takes=(source.dtype,) * (1 + (target is not None))
        )
    return apply(identity, 0, (source,), target)


def _is_small_copy(array: Array, smallest: int) -> bool:
    """NumPy keeps single bytes, of which a vector here holds only as many as of float32."""
    return (array.size < smallest or array.itemsize == 1) and not recorder.is_on()


def clone(input: Array) -> Any:
    return NotImplemented if _is_small_copy(input, SMALLEST_PLAIN) else _copy(input, None)


def copy_(target: Array, source: Array) -> Any:
    if _is_small_copy(target, SMALLEST_PLAIN) or _copy(source, target) is NotImplemented:
        return NotImplemented
    return None


def contiguous(input: Array) -> Any:
    if _is_small_copy(input, SMALLEST if input.dtype in REAL_DTYPES else SMALLEST_PLAIN):
        return NotImplemented
    return _copy(input, empty(input.shape, input.dtype))


def full(shape: Shape, value: float, dtype: Any, device: Any) -> Any:
    if (prod(shape) < SMALLEST_FILLED or dtype.itemsize == 1) and not recorder.is_on():
        return NotImplemented
    element, out = np.empty((), dtype.numpy), empty(shape, dtype.numpy)
    with np.errstate(all="ignore"):
        element.fill(value)
    return _copy(element, out)


def flip(input: Array, dims: Shape) -> Any:
    if _is_small_copy(input, SMALLEST_PLAIN // 4) or not input.size:
        return NotImplemented
    if not is_walkable(input.itemsize, *input.strides):
        return NotImplemented
    source, out = np.flip(input, dims), empty(input.shape, input.dtype)
    _plan_flip(input.itemsize, input.shape, source.strides)(source, out)
    return out


@planner
def _plan_flip(itemsize: int, shape: Shape, strides: Shape) -> Launch:
    return plan_map(identity, shape, [Operand(itemsize, strides)], [Operand.dense(itemsize, shape)])


def cat(tensors: list[Array], dim: int) -> Any:
    is_short = sum([each.size for each in tensors]) < SMALLEST_PLAIN * len(tensors)
    if is_short and not recorder.is_on():
        return NotImplemented
    shape, start = list(tensors[0].shape), 0
    shape[dim] = sum(each.shape[dim] for each in tensors)
    out = empty(shape, tensors[0].dtype)
    for each in tensors:
        assign(out[(slice(None),) * dim + (slice(start, start + each.shape[dim]),)], each)
        start += each.shape[dim]
    return out


def roll(input: Array, shifts: Shape, dims: Shape) -> Any:
    """Each shifted axis has two parts, and each combination of parts is one copy."""
    if not input.size or len(set(dims)) > MOST_ROLLED_AXES:
        return NotImplemented
    parts = []
    for axis, length in enumerate(input.shape):
        step = sum(n for n, dim in zip(shifts, dims, strict=True) if dim == axis) % length
        kept, wrapped = (slice(step, None), slice(length - step)), (slice(step), slice(-step, None))
        parts.append([kept, wrapped] if step else [kept])
    out = empty(input.shape, input.dtype)
    for combination in product(*parts):
        target, source = zip(*combination, strict=True)
        assign(out[target], input[source])
    return out


COPIES = {each.__name__: each for each in (clone, copy_, contiguous, full, flip, cat, roll)}


def assign(target: Array, source: Array) -> None:
    """Copy by whichever way is faster."""
    if target.size and copy_(target, source) is NotImplemented:
        if recorder.is_on():
            raise recorder.UnrecordableError
        target[...] = source


def dense(array: Array) -> Array:
    """The array itself if it is C-contiguous, or else a copy that is."""
    return array if array.flags.c_contiguous else dense_copy(array)


def dense_copy(array: Array) -> Array:
    copy = empty(array.shape, array.dtype)
    assign(copy, array)
    return copy


def overlaps_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Errs towards True, for strides that interleave."""
    reach = itemsize
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


class Loop(NamedTuple):
    """A planned pass over some operands, and the layout of its result."""

    launch: Launch
    result: Layout


def apply(
    formula: Formula,
    cost: int,
    inputs: tuple[Array, ...],
    out: Array | None = None,
    *,
    takes: tuple[DType, ...] | None = None,
    gives: DType | None = None,
) -> Any:
    """The formula's result, or NotImplemented if the operands do not suit it.

    They must be real, unless the formula `takes` other dtypes. A fresh result has the dtype of the
    first, unless it `gives` another.
    """
    layouts = [(array.dtype, array.shape, array.strides) for array in inputs]
    given = None if out is None else (out.dtype, out.shape, out.strides)
    loop = plan_loop(formula, cost, takes, gives, given, *layouts)
    return NotImplemented if loop is None else run_loop(loop, inputs, out)


def run_loop(loop: Loop, inputs: tuple[Array, ...], out: Array | None) -> Any:
    """The loop's result, or NotImplemented if it cannot safely be written to `out`."""
    if out is None:
        dtype, shape, strides = loop.result
        out = empty(shape, dtype, strides)
    elif not out.flags.writeable or any(_is_clobbered(array, out) for array in inputs):
        return NotImplemented
    loop.launch(*inputs, out)
    return out


def _is_clobbered(input: Array, out: Array) -> bool:
    """Whether writing an element of `out` might change a different element of `input`."""
    if input is out or not np.may_share_memory(input, out):
        return False
    return input.__array_interface__ != out.__array_interface__


@planner
def plan_loop(
    formula: Formula,
    cost: int,
    takes: tuple[DType, ...] | None,
    gives: DType | None,
    out: Layout | None,
    *inputs: Layout,
) -> Loop | None:
    given = (*inputs, out) if out else inputs
    dtypes = tuple(dtype for dtype, _, _ in given)
    if not (dtypes == takes if takes else all(dtype in REAL_DTYPES for dtype in dtypes)):
        return None
    for dtype, shape, strides in given:
        if 0 in shape or dtype.itemsize > 8 or not is_walkable(dtype.itemsize, *strides):
            return None
    # NumPy does the broadcasting and picks the layout, on stand-ins that are never read.
    arrays = [as_strided(np.empty(1, dtype), shape, strides) for dtype, shape, strides in inputs]
    try:
        if out is None:
            fresh = np.nditer([*arrays, None], op_dtypes=[*dtypes, gives or dtypes[0]]).operands[-1]
            out = fresh.dtype, fresh.shape, fresh.strides
        arrays = [np.broadcast_to(array, out[1]) for array in arrays]
    except ValueError:
        return None
    except MemoryError as error:
        raise host_memory.out_of_memory(error) from None
    dtype, shape, strides = out
    if overlaps_itself(shape, strides, dtype.itemsize):
        return None
    sources = [Operand(array.itemsize, array.strides) for array in arrays]
    return Loop(plan_map(formula, shape, sources, [Operand(dtype.itemsize, strides)], cost), out)
