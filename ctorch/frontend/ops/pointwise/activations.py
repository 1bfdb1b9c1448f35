"""Activation functions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, NUMERIC_DTYPES
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import binary, unary
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import float_function, pointwise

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


LEAKY_RELU = pointwise(
    "leaky_relu(input; slope)",
    gradient=(lambda grad, input, slope: call(LEAKY_RELU_BACKWARD, grad, input, slope),),
    dtypes=FLOAT_DTYPES,
    decomposition=lambda input, slope: where(input > 0, input, input * slope),
)
LEAKY_RELU_BACKWARD = pointwise(
    "leaky_relu_backward(grad, input; slope)",
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, input, slope: where(input > 0, grad, grad * slope),
)


def held_between(input: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clamp`, it passes no gradient at the bounds themselves."""
    return where(input <= low, low, where(input >= high, high, input))


HARDTANH = pointwise(
    "hardtanh(input; low, high)",
    gradient=(lambda grad, input, low, high: call(HARDTANH_BACKWARD, grad, input, low, high),),
    dtypes=FLOAT_DTYPES,
    decomposition=held_between,
)
HARDTANH_BACKWARD = pointwise(
    "hardtanh_backward(grad, input; low, high)",
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, input, low, high: where((input <= low) | (input >= high), 0.0, grad),
)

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


def _silu_backward(grad: Tensor, input: Tensor) -> Tensor:
    gate = sigmoid(input)
    return grad * gate * (1 + input * (1 - gate))


SILU = pointwise(
    "silu(input)",
    gradient=(lambda grad, input: binary(SILU_BACKWARD, grad, input),),
    dtypes=FLOAT_DTYPES,
    decomposition=lambda input: input * sigmoid(input),
)
SILU_BACKWARD = pointwise(
    "silu_backward(grad, input)", dtypes=FLOAT_DTYPES, decomposition=_silu_backward
)


_CUBIC, _TANH_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _cumulative(input: Tensor, approximate: str) -> Tensor:
    """The standard normal distribution's cumulative, or its approximation."""
    if approximate == "tanh":
        return 0.5 + 0.5 * tanh(_TANH_SCALE * input * (1 + _CUBIC * input * input))
    return 0.5 + 0.5 * (input * math.sqrt(0.5)).erf()


def _gelu_backward(grad: Tensor, input: Tensor, approximate: str) -> Tensor:
    cumulative, square = _cumulative(input, approximate), input * input
    if approximate == "tanh":
        density = 2 * _TANH_SCALE * cumulative * (1 - cumulative) * (1 + 3 * _CUBIC * square)
    else:
        density = (-0.5 * square).exp() / math.sqrt(math.tau)
    return grad * (cumulative + input * density)


# `approximate` is "none" or "tanh". Like `silu_backward`, the backward op reads the input.
GELU = pointwise(
    "gelu(input; approximate)",
    gradient=(lambda grad, input, approximate: call(GELU_BACKWARD, grad, input, approximate),),
    dtypes=FLOAT_DTYPES,
    decomposition=lambda input, approximate: input * _cumulative(input, approximate),
)
GELU_BACKWARD = pointwise(
    "gelu_backward(grad, input; approximate)", dtypes=FLOAT_DTYPES, decomposition=_gelu_backward
)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times its own normal cumulative, or the "tanh" approximation of that."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return unary(GELU, input, approximate)
