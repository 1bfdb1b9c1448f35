"""matmul, linear and its gradients."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from ...codegen.tasks import planner
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense, dense_copy
from ..loops.walks import Array, DType, Shape, is_walkable
from .epilogues import PLAIN, Ending, Epilogue, Result, produce
from .gemm import plan_gemm, plan_parameter_gradients, plan_sum, takes_ending
from .panels import Factor


def matmul(input: Array, other: Array, epilogue: Epilogue | None = None) -> Any:
    if not (input.size and other.size):
        return NotImplemented
    if input.itemsize == 2 and other.shape[-1] == 1 < input.shape[-2] and not epilogue:
        return matmul(other.mT, input.mT).reshape(*input.shape[:-1], 1)  # which is a thin product
    layouts = input.dtype, input.shape, input.strides, other.shape, other.strides
    launch = _plan_matmul(*layouts)
    if launch is None:
        return matmul(_as_factor(input), _as_factor(other), epilogue)
    shape = (*input.shape[:-1], other.shape[-1])
    if epilogue:
        plan = partial(_plan_matmul, *layouts)
        return produce(Result.of(input.dtype, shape), plan, (input, other, None), epilogue)
    out = empty(shape, input.dtype)
    launch(input, other, None, out)
    return out


def linear(
    input: Array, weight: Array, bias: Array | None, epilogue: Epilogue | None = None
) -> Any:
    if not (input.size and weight.size):
        return NotImplemented
    return _transform(input, weight, bias if bias is None else dense(bias), False, epilogue)


def linear_backward(
    grad: Array,
    input: Array,
    weight: Array,
    needs: tuple[bool, ...],
    epilogue: Epilogue | None = None,
) -> Any:
    """The epilogue is for the input's gradient."""
    if not (input.size and weight.size):
        return NotImplemented
    dtype, grad = grad.dtype, dense(grad)
    grad_input = grad_weight = grad_bias = None
    if needs[0]:
        grad_input = _transform(grad, weight, None, True, epilogue)
    if needs[2]:
        grad_bias = empty(len(weight), dtype)
    if needs[1]:
        grad_weight = empty(weight.shape, dtype)
        launch = _plan_weight(dtype, input.size, weight.shape, needs[2])
        if needs[2]:
            launch(grad, dense(input), grad_weight, grad_bias)
        else:
            launch(grad, dense(input), None, grad_weight)
    elif needs[2]:
        _plan_bias(dtype, grad.size, len(weight))(grad, grad_bias)
    return grad_input, grad_weight, grad_bias


def _transform(
    input: Array, weight: Array, bias: Array | None, backward: bool, epilogue: Epilogue | None
) -> Array:
    dtype, shape = input.dtype, (*input.shape[:-1], weight.shape[backward])
    if epilogue:
        plan = partial(_plan_transform, dtype, input.size, weight.shape, backward)
        return produce(Result.of(dtype, shape), plan, (dense(input), dense(weight), bias), epilogue)
    out, launch = empty(shape, dtype), _plan_transform(dtype, input.size, weight.shape, backward)
    assert launch is not None
    launch(dense(input), dense(weight), bias, out)
    return out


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
    dtype: DType,
    shape: Shape,
    strides: Shape,
    other_shape: Shape,
    other_strides: Shape,
    ending: Ending = PLAIN,
) -> Launch | None:
    left = _matrix_strides(dtype.itemsize, shape, strides)
    right = _matrix_strides(dtype.itemsize, other_shape, other_strides)
    batch, extents = shape[:-2], (shape[-2], other_shape[-1], shape[-1])
    if left is None or right is None:
        return None
    if ending.recipe and not takes_ending(extents, Factor(*left), prod(batch)):
        return None
    places = np.indices(batch, np.int64).reshape(len(batch), prod(batch))
    offsets = np.array([strides[:-2], other_strides[:-2]], np.int64) @ places // dtype.itemsize
    return plan_gemm(dtype, extents, Factor(*left), Factor(*right[::-1]), offsets.T, ending)


@planner
def _plan_transform(
    dtype: DType, size: int, weight_shape: Shape, backward: bool, ending: Ending = PLAIN
) -> Launch | None:
    columns, depth = weight_shape[::-1] if backward else weight_shape
    extents, left = (size // depth, columns, depth), Factor(depth, 1)
    if ending.recipe and not takes_ending(extents, left):
        return None
    return plan_gemm(dtype, extents, left, Factor(1, columns) if backward else left, None, ending)


@planner
def _plan_weight(dtype: DType, size: int, weight_shape: Shape, with_bias: bool) -> Launch:
    outputs, inputs = weight_shape
    extents = outputs, inputs, size // inputs
    if with_bias:
        return plan_parameter_gradients(dtype, extents, inputs)
    return plan_gemm(dtype, extents, Factor(1, outputs), Factor(1, inputs))


@planner
def _plan_bias(dtype: DType, size: int, outputs: int) -> Launch:
    return plan_sum(dtype, size // outputs, outputs)
