"""Pointwise ops and copies. Small ones are declined, since NumPy starts them sooner."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import as_strided

from ..native import elementary
from ..native.launcher import Launch
from ..native.tasks import planner
from ..native.values import Value, intrinsic, maximum, minimum, select
from .maps import Formula, plan_map
from .walks import Array, DType, Operand, Shape, is_walkable

SMALLEST = 2048  # elements
SMALLEST_PLAIN = 32768  # for what NumPy does in one vector instruction
PLAIN = 1  # the cost of those, in cycles a vector
REAL_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))

Layout = tuple[DType, Shape, Shape]  # an array's dtype, shape and strides


def identity(x: Value) -> Value:
    return x


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def relu(x: Value) -> Value:
    return select(x < 0, 0, x)


def relu_backward(grad: Value, result: Value) -> Value:
    return select(result <= 0, 0, grad)


def sigmoid_backward(grad: Value, result: Value) -> Value:
    return grad * (1 - result) * result


def tanh_backward(grad: Value, result: Value) -> Value:
    return grad * (1 - result * result)


def unary(formula: Formula, cost: int = PLAIN) -> Callable[..., Any]:
    is_plain = cost == PLAIN

    def kernel(input: Array, out: Array | None = None) -> Any:
        if input.size < (SMALLEST_PLAIN if is_plain else SMALLEST):
            return NotImplemented
        return _apply(formula, cost, (input,), out)

    return kernel


def binary(formula: Formula, cost: int = PLAIN) -> Callable[..., Any]:
    is_plain = cost == PLAIN

    def kernel(input: Any, other: Any, out: Array | None = None) -> Any:
        smallest = SMALLEST_PLAIN if is_plain else SMALLEST
        if (type(input) is not ndarray or input.size < smallest) and (
            type(other) is not ndarray or other.size < smallest
        ):
            return NotImplemented
        if not (isinstance(input, np.ndarray) and isinstance(other, np.ndarray)):
            dtype = (input if isinstance(input, np.ndarray) else other).dtype
            with np.errstate(over="ignore"):
                input, other = np.asarray(input, dtype), np.asarray(other, dtype)
        return _apply(formula, cost, (input, other), out)

    return kernel


POINTWISE = {
    "add": binary(Value.__add__),
    "sub": binary(Value.__sub__),
    "mul": binary(Value.__mul__),
    "div": binary(Value.__truediv__, 4),
    "maximum": binary(maximum, 2),
    "minimum": binary(minimum, 2),
    "neg": unary(Value.__neg__),
    "abs": unary(Value.__abs__),
    "sqrt": unary(sqrt, 5),
    "exp": unary(elementary.exp, 10),
    "log": unary(elementary.log, 12),
    "tanh": unary(elementary.tanh, 12),
    "sigmoid": unary(elementary.sigmoid, 12),
    "relu": unary(relu, 2),
    "relu_backward": binary(relu_backward, 2),
    "sigmoid_backward": binary(sigmoid_backward, 2),
    "tanh_backward": binary(tanh_backward, 2),
}

clone = unary(identity)


def copy_(target: Array, source: Array) -> Any:
    if target.size < SMALLEST_PLAIN or _apply(identity, 0, (source,), target) is NotImplemented:
        return NotImplemented
    return None


def contiguous(input: Array) -> Any:
    if input.size < SMALLEST:
        return NotImplemented
    return _apply(identity, 0, (input,), np.empty(input.shape, input.dtype))


def assign(target: Array, source: Array) -> None:
    """Copy by whichever way is faster."""
    if copy_(target, source) is NotImplemented:
        target[...] = source


def dense(array: Array) -> Array:
    """The array itself if it is C-contiguous, or else a copy that is."""
    return array if array.flags.c_contiguous else dense_copy(array)


def dense_copy(array: Array) -> Array:
    copy = np.empty(array.shape, array.dtype)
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


class _Plan(NamedTuple):
    launch: Launch
    result: Layout


def _apply(formula: Formula, cost: int, inputs: tuple[Array, ...], out: Array | None) -> Any:
    layouts = [(array.dtype, array.shape, array.strides) for array in inputs]
    given = None if out is None else (out.dtype, out.shape, out.strides)
    plan = _plan(formula, cost, given, *layouts)
    if plan is None:
        return NotImplemented
    if out is None:
        dtype, shape, strides = plan.result
        out = np.ndarray(shape, dtype, None, 0, strides)
    elif not out.flags.writeable or any(_is_clobbered(array, out) for array in inputs):
        return NotImplemented
    plan.launch(*inputs, out)
    return out


def _is_clobbered(input: Array, out: Array) -> bool:
    """Whether writing an element of `out` might change a different element of `input`."""
    if input is out or not np.may_share_memory(input, out):
        return False
    return input.__array_interface__ != out.__array_interface__


@planner
def _plan(formula: Formula, cost: int, out: Layout | None, *inputs: Layout) -> _Plan | None:
    for dtype, shape, strides in (*inputs, out or inputs[0]):
        if dtype not in REAL_DTYPES or 0 in shape or not is_walkable(dtype.itemsize, *strides):
            return None
    # NumPy does the broadcasting and picks the layout, on stand-ins that are never read.
    arrays = [as_strided(np.empty(1, dtype), shape, strides) for dtype, shape, strides in inputs]
    try:
        if out is None:
            fresh = np.nditer([*arrays, None]).operands[-1]
            out = fresh.dtype, fresh.shape, fresh.strides
        arrays = [np.broadcast_to(array, out[1]) for array in arrays]
    except ValueError:
        return None
    dtype, shape, strides = out
    if overlaps_itself(shape, strides, dtype.itemsize):
        return None
    sources = [Operand(array.itemsize, array.strides) for array in arrays]
    return _Plan(plan_map(formula, shape, sources, [Operand(dtype.itemsize, strides)], cost), out)
