"""Each pointwise op as a C expression in the names of its operands and attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ctorch.dispatch import bool_, dtype
from ctorch_cuda_cupy.generate.operands import C_TYPES
from ctorch_cuda_cupy.runtime.faults import Fault

# The name that the expressions give the fault.
DIVISION = {"by_zero": Fault(RuntimeError, "ZeroDivisionError: integer division by zero")}

_NAMESAKES = (
    *("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("floor", "ceil", "trunc", "erf", "erfc", "erfinv"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh"),
)
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/"},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
}

FORMULAS = {
    **{name: f"{name}(input)" for name in _NAMESAKES},
    **{name: f"input {sign} other" for name, sign in (_OPERATORS | _COMPARISONS).items()},
    "atan2": "atan2(input, other)",
    "hypot": "hypot(input, other)",
    "round": "rint(input)",
    "neg": "-input",
    "abs": "magnitude(input)",
    "sign": "(input > 0) - (input < 0)",
    "bitwise_not": "inverted(input)",
    "bitwise_left_shift": "shifted_left(input, other)",
    "bitwise_right_shift": "shifted_right(input, other)",
    "pow": "{kind}_power(input, exponent)",
    "floor_divide": "real_floor_quotient(input, other)",
    "fmod": "truncated_rest(input, other, by_zero)",
    "remainder": "floored_rest(input, other, by_zero)",
    "maximum": "larger(input, other)",
    "minimum": "smaller(input, other)",
    "clamp": "smaller(larger(input, min), max)",
    "where": "condition ? input : other",
    "addcmul": "input + tensor1 * value * tensor2",
    "addcdiv": "input + tensor1 * value / tensor2",
    "lerp": "fabs(weight) < 0.5f ? input + weight * (end - input)"
    " : end - (1 - weight) * (end - input)",
    "relu": "input < 0 ? 0 : input",
    "relu_backward": "output <= 0 ? 0 : grad",
    "leaky_relu": "input > 0 ? input : input * slope",
    "leaky_relu_backward": "input > 0 ? grad : grad * slope",
    "hardtanh": "input <= low ? low : input >= high ? high : input",
    "hardtanh_backward": "input <= low || input >= high ? 0 : grad",
    "sigmoid": "logistic(input)",
    "sigmoid_backward": "grad * (1 - output) * output",
    "tanh_backward": "grad * (1 - output * output)",
    "silu": "input * logistic(input)",
    "silu_backward": "grad * logistic(input) * (1 + input * logistic(-input))",
    "gelu": "input * cumulative_{approximate}(input)",
    "gelu_backward": "grad * (cumulative_{approximate}(input)"
    " + input * density_{approximate}(input))",
    "dropout_backward": "grad * (kept && p < 1 ? 1 / (1 - p) : 0)",
}


def result_dtype(name: str, element: dtype) -> dtype:
    return bool_ if name in _COMPARISONS else element


def expression(name: str, element: dtype, arguments: Mapping[str, Any]) -> str:
    """The op's formula for operands of `element`. Only its None and string `arguments` matter."""
    text = FORMULAS[name]
    if name == "floor_divide" and not element.is_floating_point:
        text = "integer_floor_quotient(input, other, by_zero)"
    elif name == "clamp":
        raised = "input" if arguments["min"] is None else "larger(input, min)"
        text = raised if arguments["max"] is None else f"smaller({raised}, max)"
    elif name in _COMPARISONS:  # a number is compared as the array's dtype holds it
        held = f"rounded<{C_TYPES[element]}>"
        text = f"{held}(input) {_COMPARISONS[name]} {held}(other)"
    return text.format(kind="real" if element.is_floating_point else "integer", **arguments)
