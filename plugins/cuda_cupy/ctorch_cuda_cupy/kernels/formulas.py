"""Scalar expressions as C: the operations that CUDA renders, from which other ops are derived."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ctorch.dispatch import OPS, dtype
from ctorch.dispatch.expression import Expression, Target, Term
from ctorch_cuda_cupy.generate.operands import C_TYPES, Number, Operand
from ctorch_cuda_cupy.runtime.arrays import Layout
from ctorch_cuda_cupy.runtime.faults import Fault

_DIVISION_BY_ZERO = Fault(RuntimeError, "ZeroDivisionError: integer division by zero")

# Functions of CUDA's library, which are more accurate than a decomposition.
_NAMESAKES = (
    *("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("floor", "ceil", "trunc", "erf", "erfc", "erfinv"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh"),
)
_OPERATORS = {
    **{"add": "+", "sub": "-", "div": "/"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<="},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
}

# Each is formatted with its operands, and the `kind` of its result: "real" or "integer".
FORMULAS = {
    **{name: f"{name}({{0}})" for name in _NAMESAKES},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _OPERATORS.items()},
    "mul": "times({0}, {1})",
    "atan2": "atan2({0}, {1})",
    "hypot": "hypot({0}, {1})",
    "round": "rint({0})",
    "neg": "-{0}",
    "abs": "magnitude({0})",
    "bitwise_not": "inverted({0})",
    "bitwise_left_shift": "shifted_left({0}, {1})",
    "bitwise_right_shift": "shifted_right({0}, {1})",
    "pow": "{kind}_power({0}, {1})",
    "floor_divide": "{kind}_floor_quotient({0}, {1}, by_zero)",
    "fmod": "truncated_rest({0}, {1}, by_zero)",
    "remainder": "floored_rest({0}, {1}, by_zero)",
    "maximum": "larger({0}, {1})",
    "minimum": "smaller({0}, {1})",
    "where": "{2} ? {0} : {1}",
}
TARGET = Target({name: OPS[name].dtypes for name in FORMULAS})


class Body:
    """An expression as C `statements`, which read `operands` and leave their values in `results`.

    `inputs` stands for the expression's first inputs. Each is a layout, None for a number, or C
    for a value that the kernel has already. The rest are numbers.
    """

    def __init__(self, expression: Expression, inputs: Sequence[Layout | str | None]) -> None:
        self.operands: dict[str, Operand] = {}
        self._lines: list[str] = []
        names = []
        for place, element in enumerate(expression.inputs):
            name, given = f"input{place}", inputs[place] if place < len(inputs) else None
            if isinstance(given, str):
                names.append(given)
            else:
                self.operands[name] = given or Number(element)
                names.append(name if given else self._define(name, element))
        self.results = expression.render(names, self._render)
        self.statements = "\n".join(self._lines)
        if "by_zero" in self.statements:
            self.operands["by_zero"] = _DIVISION_BY_ZERO

    def _render(self, term: Term, *operands: str) -> str:
        if term.value is not None:
            return self._define(_literal(term.value), term.dtype)
        formula = "{0}" if term.operation == "cast" else FORMULAS[term.operation]
        kind = "real" if term.dtype.is_floating_point else "integer"
        return self._define(formula.format(*operands, kind=kind), term.dtype)

    def _define(self, formula: str, element: dtype) -> str:
        """Each value is rounded to its dtype, as it would be on its way through memory."""
        name = f"value{len(self._lines)}"
        self._lines.append(f"const auto {name} = rounded<{C_TYPES[element]}>({formula});")
        return name


def _literal(value: float) -> str:
    if isinstance(value, int):
        return f"(long long){value % 2**64}ull"
    if math.isnan(value):
        return "__uint_as_float(0x7fc00000u)"
    return repr(value).replace("inf", "infinity()")
