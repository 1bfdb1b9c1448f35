"""matmul, linear and its gradients."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ..native.arrays import empty
from ..native.launcher import Launch
from ..native.tasks import planner
from .gemm import plan_gemm
from .panels import Factor
from .pointwise import dense, dense_copy
from .reductions import plan_row_sum
from .walks import Array, DType, Shape, is_walkable


def matmul(input: Array, other: Array) -> Any:
    if not (input.size and other.size):
        return NotImplemented
    plan = _plan_matmul(input.dtype, input.shape, input.strides, other.shape, other.strides)
    if plan is None:
        return matmul(_as_factor(input), _as_factor(other))
    launch, shape = plan
    out = empty(shape, input.dtype)
    launch(input, other, None, out)
    return out


def linear(input: Array, weight: Array, bias: Array | None) -> Any:
    if not (input.size and weight.size):
        return NotImplemented
    launch, shape = _plan_linear(input.dtype, input.shape, len(weight))
    out = empty(shape, input.dtype)
    launch(dense(input), dense(weight), bias if bias is None else dense(bias), out)
    return out


def linear_backward(grad: Array, input: Array, weight: Array, needs: tuple[bool, ...]) -> Any:
    if not (input.size and weight.size):
        return NotImplemented
    dtype, grad = grad.dtype, dense(grad)
    for_input, for_weight, for_bias = _plan_backward(dtype, input.size, weight.shape, needs)
    grad_input = grad_weight = grad_bias = None
    if for_input:
        grad_input = empty(input.shape, dtype)
        for_input(grad, dense(weight), None, grad_input)
    if for_weight:
        grad_weight = empty(weight.shape, dtype)
        for_weight(grad, dense(input), None, grad_weight)
    if for_bias:
        grad_bias = empty(len(weight), dtype)
        for_bias(grad, grad_bias)
    return grad_input, grad_weight, grad_bias


def _matrix_strides(itemsize: int, shape: Shape, strides: Shape) -> tuple[int, int] | None:
    """The last two strides in elements, if a product can read them."""
    pairs = zip(shape[-2:], strides[-2:], strict=True)
    down, along = (1 if size == 1 else stride // itemsize for size, stride in pairs)
    return (down, along) if 1 in (down, along) and is_walkable(itemsize, *strides) else None


def _as_factor(array: Array) -> Array:
    if _matrix_strides(array.itemsize, array.shape, array.strides):
        return array
    # Copy each distinct matrix once, however often it is broadcast.
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides[:-2])]
    return np.broadcast_to(dense_copy(distinct), array.shape)


@planner
def _plan_matmul(
    dtype: DType, shape: Shape, strides: Shape, other_shape: Shape, other_strides: Shape
) -> tuple[Launch, Shape] | None:
    left = _matrix_strides(dtype.itemsize, shape, strides)
    right = _matrix_strides(dtype.itemsize, other_shape, other_strides)
    if left is None or right is None:
        return None
    batch, (rows, depth), columns = shape[:-2], shape[-2:], other_shape[-1]
    places = np.indices(batch, np.int64).reshape(len(batch), prod(batch))
    offsets = np.array([strides[:-2], other_strides[:-2]], np.int64) @ places // dtype.itemsize
    launch = plan_gemm(
        dtype, (rows, columns, depth), Factor(*left), Factor(*right[::-1]), offsets.T
    )
    return launch, (*batch, rows, columns)


@planner
def _plan_linear(dtype: DType, shape: Shape, outputs: int) -> tuple[Launch, Shape]:
    factor = Factor(shape[-1], 1)
    launch = plan_gemm(dtype, (prod(shape[:-1]), outputs, shape[-1]), factor, factor)
    return launch, (*shape[:-1], outputs)


@planner
def _plan_backward(
    dtype: DType, size: int, weight_shape: Shape, needs: tuple[bool, ...]
) -> tuple[Callable[..., None] | None, ...]:
    outputs, inputs = weight_shape
    rows, right = size // inputs, Factor(1, inputs)
    return (
        plan_gemm(dtype, (rows, inputs, outputs), Factor(outputs, 1), right) if needs[0] else None,
        plan_gemm(dtype, (outputs, inputs, rows), Factor(1, outputs), right) if needs[1] else None,
        plan_row_sum(dtype.itemsize, rows, outputs) if needs[2] else None,
    )
