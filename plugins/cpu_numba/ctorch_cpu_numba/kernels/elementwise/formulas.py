"""Arithmetic and activation functions, as formulas on vectors."""

import math
from collections.abc import Callable
from typing import Any

from ...codegen import elementary
from ...codegen.values import Value, maximum, minimum, multiply_add, select
from ..loops.walks import Array
from .pointwise import binary, unary, with_settings

GELU_CUBIC, GELU_GAIN = 0.044715, math.sqrt(8 / math.pi)


def rsqrt(x: Value) -> Value:
    return 1 / elementary.sqrt(x)


def square(x: Value) -> Value:
    return x * x


def cube(x: Value) -> Value:
    return x * x * x


def relu(x: Value) -> Value:
    return select(x < 0, 0, x)


def relu_backward(grad: Value, result: Value) -> Value:
    return select(result <= 0, 0, grad)


def leaky_relu(x: Value, slope: Value) -> Value:
    return select(x > 0, x, x * slope)


def leaky_relu_backward(grad: Value, x: Value, slope: Value) -> Value:
    return select(x > 0, grad, grad * slope)


def hardtanh(x: Value, low: Value, high: Value) -> Value:
    return select(x <= low, low, select(x >= high, high, x))


def hardtanh_backward(grad: Value, x: Value, low: Value, high: Value) -> Value:
    return select((x <= low) | (x >= high), 0, grad)


def sigmoid_backward(grad: Value, result: Value) -> Value:
    return grad * (1 - result) * result


def tanh_backward(grad: Value, result: Value) -> Value:
    return grad * (1 - result * result)


def silu(x: Value) -> Value:
    return x / (1 + elementary.exp(-x))


def silu_backward(grad: Value, x: Value) -> Value:
    gate = elementary.sigmoid(x)
    return grad * gate * multiply_add(x, 1 - gate, 1)


def _normal(x: Value) -> tuple[Value, Value]:
    """The standard normal distribution's cumulative and density."""
    bell = elementary.decay(x * x * -0.5) * 0.5
    tail = elementary.scaled_erfc(abs(x) * math.sqrt(0.5)) * bell
    return select(x < 0, tail, 1 - tail), bell * math.sqrt(2 / math.pi)


def _nearly_normal(x: Value) -> tuple[Value, Value]:
    """The same by way of tanh, written as a sigmoid, which does not cancel in either tail."""
    odds = elementary.exp(-x * multiply_add(x * x, GELU_GAIN * GELU_CUBIC, GELU_GAIN))
    gate = 1 / (1 + odds)
    rest = select(x < 0, 1 - gate, odds * gate)
    return gate, gate * rest * multiply_add(x * x, 3 * GELU_GAIN * GELU_CUBIC, GELU_GAIN)


def exact_gelu(x: Value) -> Value:
    return x * _normal(x)[0]


def tanh_gelu(x: Value) -> Value:
    return x * _nearly_normal(x)[0]


def exact_gelu_backward(grad: Value, x: Value) -> Value:
    cumulative, density = _normal(x)
    return grad * multiply_add(x, density, cumulative)


def tanh_gelu_backward(grad: Value, x: Value) -> Value:
    cumulative, density = _nearly_normal(x)
    return grad * multiply_add(x, density, cumulative)


def _by_last_argument(**kernels: Callable[..., Array]) -> Callable[..., Any]:
    return lambda *arguments: kernels[arguments[-1]](*arguments[:-1])


gelu = _by_last_argument(
    none=unary(exact_gelu, 18, always=True), tanh=unary(tanh_gelu, 14, always=True)
)
gelu_backward = _by_last_argument(
    none=binary(exact_gelu_backward, 20, always=True),
    tanh=binary(tanh_gelu_backward, 16, always=True),
)

_POWERS = {2: unary(square, 2), 3: unary(cube, 2)}


def power(input: Any, exponent: Any) -> Any:
    is_known = type(exponent) in (int, float) and exponent in _POWERS
    return _POWERS[exponent](input) if is_known else NotImplemented


WITH_SETTINGS = {
    formula.__name__: with_settings(formula, 2)
    for formula in (leaky_relu, leaky_relu_backward, hardtanh, hardtanh_backward)
}

# These can write into `out`.
POINTWISE = {
    "add": binary(Value.__add__),
    "sub": binary(Value.__sub__),
    "mul": binary(Value.__mul__),
    "div": binary(Value.__truediv__, 4),
    "maximum": binary(maximum, 2),
    "minimum": binary(minimum, 2),
    "neg": unary(Value.__neg__),
    "abs": unary(Value.__abs__),
    "sqrt": unary(elementary.sqrt, 5),
    "rsqrt": unary(rsqrt, 8),
    "exp": unary(elementary.exp, 10),
    "log": unary(elementary.log, 12),
    "tanh": unary(elementary.tanh, 12),
    "sigmoid": unary(elementary.sigmoid, 12),
    "erf": unary(elementary.erf, 24, always=True),
    "silu": unary(silu, 12, always=True),
    "silu_backward": binary(silu_backward, 14, always=True),
    "relu": unary(relu, 2),
    "relu_backward": binary(relu_backward, 2),
    "sigmoid_backward": binary(sigmoid_backward, 2),
    "tanh_backward": binary(tanh_backward, 2),
}
