"""Activation functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, NUMERIC_DTYPES
from ctorch.frontend.fastpaths import binary, unary
from ctorch.frontend.ops.comparison import where
from ctorch.frontend.ops.pointwise import float_function, pointwise

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

RELU = pointwise(
    "relu(input)",
    gradient=(lambda grad, result: binary(RELU_BACKWARD, grad, result),),
    dtypes=NUMERIC_DTYPES,
    decomposition=lambda input: where(input < 0, 0, input),
)
RELU_BACKWARD = pointwise(
    "relu_backward(grad, output)",
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, output: where(output <= 0, 0.0, grad),
)


def relu(input: Tensor) -> Tensor:
    """`max(input, 0)`, element by element."""
    return unary(RELU, input)


SIGMOID = float_function(
    "sigmoid",
    lambda grad, result: binary(SIGMOID_BACKWARD, grad, result),
    lambda input: 1 / (1 + (-input).exp()),
)
SIGMOID_BACKWARD = pointwise(
    "sigmoid_backward(grad, output)",
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, output: grad * (1 - output) * output,
)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`, element by element."""
    return unary(SIGMOID, input)


TANH = float_function("tanh", lambda grad, result: binary(TANH_BACKWARD, grad, result))
TANH_BACKWARD = pointwise(
    "tanh_backward(grad, output)",
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, output: grad * (1 - output * output),
)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return unary(TANH, input)
