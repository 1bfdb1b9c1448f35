"""Activation functions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, NUMERIC_DTYPES, Spec
from ctorch.dispatch.dtypes import INEXACT_DTYPES
from ctorch.frontend.calling.fastpaths import binary, unary
from ctorch.frontend.calling.promotion import to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import (
    activation,
    broadcast_rule,
    complex_function,
    fused_rule,
    pointwise,
)
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.ops.shape.views import replaced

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


LEAKY_RELU = activation(
    "leaky_relu(input; slope)",
    lambda input, slope: where(input > 0, input, input * slope),
    lambda grad, input, slope: where(input > 0, grad, grad * slope),
)
PRELU = pointwise(
    "prelu(input, slopes)",
    gradient=(
        fused_rule(
            "prelu_backward",
            lambda grad, input, slopes: where(input > 0, grad, grad * slopes),
            "input",
            "slopes",
        ),
        fused_rule(
            "prelu_backward_slopes",
            lambda grad, input: where(input > 0, 0.0, grad * input),
            "input",
        ),
    ),
    dtypes=FLOAT_DTYPES,
    decomposition=lambda input, slopes: where(input > 0, input, input * slopes),
)
THRESHOLD = activation(
    "threshold(input; threshold, value)",
    lambda input, threshold, value: where(input <= threshold, value, input),
    lambda grad, input, threshold: where(input <= threshold, 0.0, grad),
)
# Unlike `clamp`, it passes no gradient at the bounds themselves.
HARDTANH = activation(
    "hardtanh(input; low, high)",
    lambda input, low, high: where(input <= low, low, where(input >= high, high, input)),
    lambda grad, input, low, high: where((input <= low) | (input >= high), 0.0, grad),
)
HARDSIGMOID = activation(
    "hardsigmoid(input)",
    lambda input: unary(HARDTANH, input + 3, 0.0, 6.0) / 6,
    lambda grad, input: where(input.abs() < 3, grad / 6, 0.0),
)
HARDSWISH = activation(
    "hardswish(input)",
    lambda input: input * unary(HARDSIGMOID, input),
    lambda grad, input: where(input <= -3, 0.0, where(input >= 3, grad, grad * (input / 3 + 0.5))),
)
HARDSHRINK = activation(
    "hardshrink(input; lambd)",
    lambda input, lambd: where(input.abs() <= lambd, 0.0, input),
    lambda grad, input, lambd: where(input.abs() <= lambd, 0.0, grad),
)
SOFTSHRINK = activation(
    "softshrink(input; lambd)",
    lambda input, lambd: where(
        input.abs() <= lambd, 0.0, where(input < 0, input + lambd, input - lambd)
    ),
    lambda grad, input, lambd: where(input.abs() <= lambd, 0.0, grad),
)
SOFTSIGN = activation(
    "softsign(input)",
    lambda input: input / (1 + input.abs()),
    lambda grad, input: grad * (1 / (1 + input.abs())) ** 2,
)


def _elu_backward(grad: Tensor, input: Tensor, alpha: float, scale: float, rate: float) -> Tensor:
    is_positive = input > 0
    decay = (where(is_positive, 0.0, input) * rate).exp()
    return grad * where(is_positive, scale, decay * (alpha * scale * rate))


# `scale * input` above zero, and `scale * alpha * expm1(rate * input)` below: ELU, CELU and SELU.
ELU = activation(
    "elu(input; alpha, scale, rate)",
    lambda input, alpha, scale, rate: where(
        input > 0, input * scale, (input * rate).expm1() * (alpha * scale)
    ),
    _elu_backward,
)

SIGMOID = pointwise(
    "sigmoid(input)",
    gradient=(lambda grad, result: binary(SIGMOID_BACKWARD, grad, result.conj_physical()),),
    decomposition=lambda input: 1 / (1 + (-input).exp()),
    dtypes=INEXACT_DTYPES,
    promotion=to_float,
)
SIGMOID_BACKWARD = pointwise(
    "sigmoid_backward(grad, output)",
    dtypes=INEXACT_DTYPES,
    decomposition=lambda grad, output: grad * (1 - output) * output,
)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`, element by element."""
    return unary(SIGMOID, input)


TANH = complex_function("tanh", lambda grad, result: binary(TANH_BACKWARD, grad, result))
TANH_BACKWARD = pointwise(
    "tanh_backward(grad, output)",
    dtypes=INEXACT_DTYPES,
    decomposition=lambda grad, output: grad * (1 - output * output),
)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return unary(TANH, input)


def _silu_backward(grad: Tensor, input: Tensor) -> Tensor:
    gate = sigmoid(input)
    return grad * gate * (1 + input * (1 - gate))


SILU = activation("silu(input)", lambda input: input * sigmoid(input), _silu_backward)


GATE = pointwise(
    "gate(input, other)",
    decomposition=lambda input, other: input * sigmoid(other),
    dtypes=FLOAT_DTYPES,
)
_gate_gradient = fused_rule(
    "gate_backward",
    lambda grad, input, other: binary(SIGMOID_BACKWARD, grad * input, sigmoid(other)),
    "input",
    "other",
)


def _halves(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    half = input.shape[dim] // 2
    return input.narrow(dim, 0, half), input.narrow(dim, half, half)


def _glu_rule(input: Spec, dim: int) -> Spec:
    if input.shape[dim] % 2:
        raise RuntimeError(f"dimension {dim} of shape {list(input.shape)} must be even")
    return broadcast_rule(input._replace(shape=replaced(input.shape, dim, input.shape[dim] // 2)))


def _glu_gradient(grad: Tensor, input: Tensor, dim: int) -> Tensor:
    values, gates = _halves(input, dim)
    return cat([binary(GATE, grad, gates), _gate_gradient(grad, values, gates)], dim)


GLU = Operation(
    "glu(input; dim)",
    _glu_rule,
    dtypes=FLOAT_DTYPES,
    gradient=(_glu_gradient,),
    decomposition=lambda input, dim: binary(GATE, *_halves(input, dim)),
)


def _above_ramp(input: Tensor) -> Tensor:
    """How far `log(1 + exp(input))` lies above `relu(input)`. Unlike it, this cannot overflow."""
    return (-input.abs()).exp().log1p()


def _softplus(input: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = input * beta
    return where(scaled > threshold, input, (relu(scaled) + _above_ramp(scaled)) / beta)


SOFTPLUS = activation(
    "softplus(input; beta, threshold)",
    _softplus,
    lambda grad, input, beta, threshold: where(
        input * beta > threshold, grad, grad * sigmoid(input * beta)
    ),
)
LOG_SIGMOID = activation(
    "log_sigmoid(input)",
    lambda input: input.clamp(max=0) - _above_ramp(input),
    lambda grad, input: grad * sigmoid(-input),
)

# Mish's gate, `tanh(softplus(x))`, is `odds / (odds + 2)` with `odds = exp(x) * (exp(x) + 2)`.
_MISH_OPEN = 30  # from here on the gate rounds to 1, and float32 still holds the odds


def _mish(input: Tensor) -> Tensor:
    growth = input.clamp(max=_MISH_OPEN).exp()
    odds = growth * (growth + 2)
    return input * (odds / (odds + 2))


def _mish_backward(grad: Tensor, input: Tensor) -> Tensor:
    input = input.clamp(max=_MISH_OPEN)
    growth = input.exp()
    odds = growth * (growth + 2)
    return grad * ((odds + 4 * input * growth * ((growth + 1) / (odds + 2))) / (odds + 2))


MISH = activation("mish(input)", _mish, _mish_backward)

# GELU is `input` times a cumulative distribution. Written with `erf` or `tanh`, as is usual, that
# would cancel in the lower tail, so these use `erfc` and `sigmoid`.
_CUBIC, _GAIN = 0.044715, math.sqrt(8 / math.pi)


def _log_odds(input: Tensor) -> Tensor:
    return input * (input * input * (_GAIN * _CUBIC) + _GAIN)


def _cumulative(input: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        return sigmoid(_log_odds(input))
    return 0.5 * (input * -math.sqrt(0.5)).erfc()


def _gelu_backward(grad: Tensor, input: Tensor, approximate: str) -> Tensor:
    square = input * input
    if approximate == "tanh":
        is_negative, log_odds = input < 0, _log_odds(input)
        odds = where(is_negative, log_odds, -log_odds).exp()  # those of the smaller tail
        larger = 1 / (1 + odds)
        smaller = odds * larger
        cumulative = where(is_negative, smaller, larger)
        density = smaller * larger * (square * (3 * _GAIN * _CUBIC) + _GAIN)
    else:
        cumulative = _cumulative(input, approximate)
        density = (-0.5 * square).exp() / math.sqrt(math.tau)
    return grad * (cumulative + input * density)


# `approximate` is "none" or "tanh".
GELU = activation(
    "gelu(input; approximate)",
    lambda input, approximate: input * _cumulative(input, approximate),
    _gelu_backward,
)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the standard normal cumulative distribution at `input`.

    `approximate` is "none" for the exact function, or "tanh" for an estimate made with `tanh`.
    """
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return unary(GELU, input, approximate)
