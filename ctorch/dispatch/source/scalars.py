"""Single values as C: their types, loads, stores and casts, and the formulas of pointwise ops."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence

from ctorch.dispatch.dtypes import (
    HALF_DTYPES,
    bfloat16,
    bool_,
    dtype,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from ctorch.dispatch.expression import Expression, Target, Term
from ctorch.dispatch.op import OPS
from ctorch.dispatch.source.dialect import OPTIONAL_FUNCTIONS, Dialect

STORED_TYPES = {
    bool_: "unsigned char",
    uint8: "unsigned char",
    int8: "signed char",
    int16: "short",
    int32: "int",
    int64: "Long",
    float16: "unsigned short",
    bfloat16: "unsigned short",
    float32: "float",
    float64: "double",
}
NUMBER_BYTES = 8  # the room that a number takes among a kernel's arguments

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "lt": "<"}
_FUNCTIONS = ("sqrt", "exp", "log", "log1p", "sin", "cos", "atan2", "floor", "fmod")
# The headers define these for floats, and every operation but `where` for integers.
_HELPERS = ("pow", "tanh", "floor_divide")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
DIVISIONS = ("floor_divide", "fmod")


def operations_of(dialect: Dialect) -> Target:
    """The pointwise ops that have a formula. All others are derived from these."""
    optional = [each for each in OPTIONAL_FUNCTIONS if each not in dialect.missing_functions]
    names = [*_OPERATORS, *_FUNCTIONS, *_HELPERS, *_BITWISE, "where", "round", *optional]
    held = dialect.dtypes
    return Target(
        {name: [each for each in held if each in OPS[name].dtypes] for name in names},
        lambda source, result: source in held and result in held,
    )


def computed_type(element: dtype) -> str:
    """The C type that holds a value of this dtype between its load and its store."""
    if element in (int64, float64):
        return STORED_TYPES[element]
    return "float" if element.is_floating_point else "int"


def loaded(stored_value: str, element: dtype) -> str:
    """A value from memory, in its computed type."""
    if element in HALF_DTYPES:
        return f"from_{element.name}({stored_value})"
    return f"({stored_value} != 0)" if element is bool_ else stored_value


def stored(value: str, element: dtype) -> str:
    """A value of the computed type, as it is kept in memory."""
    if element in HALF_DTYPES:
        return f"to_{element.name}({value})"
    if element is bool_:
        return f"(({value}) != 0)"
    return f"({STORED_TYPES[element]})({value})" if element.itemsize < 4 else value


def rounded(value: str, element: dtype) -> str:
    """A value as it would be after a trip through memory."""
    return loaded(stored(value, element), element)


def converted(value: str, source: dtype, result: dtype) -> str:
    """A value of one dtype in the computed type of another, not yet rounded."""
    old, new = computed_type(source), computed_type(result)
    if result is bool_:
        return f"!long_is({value}, 0)" if source is int64 else f"({value} != 0)"
    if old == new:
        return value
    if old == "Long" and new != "double":
        return f"long_to_float({value})" if new == "float" else f"(int)long_low({value})"
    if new == "Long" and old != "double":
        return f"long_from_{'float' if old == 'float' else 'index'}({value})"
    return f"({new})({value})"


def applied(operation: str, element: dtype, *operands: str) -> str:
    """The formula of an operation on operands of the dtype `element`, not yet rounded."""
    if operation == "where":
        return "({2} ? {0} : {1})".format(*operands)
    if not element.is_floating_point or operation in _HELPERS:
        operation = f"{computed_type(element).lower()}_{operation}"
    elif operation in _OPERATORS:
        return f"({f' {_OPERATORS[operation]} '.join(operands)})"
    return f"{'rint' if operation == 'round' else operation}({', '.join(operands)})"


def literal(value: float, element: dtype) -> str:
    """A constant in the computed type of `element`."""
    if not element.is_floating_point:
        bits = int.from_bytes(packed(value, element), "little")
        low = f"{bits & 0xFFFFFFFF}u"
        return f"long_make({bits >> 32}u, {low})" if element is int64 else f"(int){low}"
    value = float(value) if element is float64 else array("f", [value])[0]
    if math.isfinite(value):
        return value.hex() + ("" if element is float64 else "f")
    return f"({computed_type(element)}){value}".replace("inf", "INFINITY").replace("nan", "NAN")


def packed(value: float, element: dtype) -> bytes:
    """A number as a kernel's argument, in the computed type of `element`."""
    if element.is_floating_point:
        return (array("d", [value]) if element is float64 else array("f", [value, 0])).tobytes()
    whole = bool(value) if element is bool_ else int(value)
    return (whole % (1 << 64)).to_bytes(NUMBER_BYTES, "little")


def divides_integers(term: Term) -> bool:
    """Whether a term is an error where its second operand is 0."""
    return term.operation in DIVISIONS and not term.dtype.is_floating_point


def statements(expression: Expression, inputs: Sequence[str]) -> str:
    """C that computes an expression of `inputs` as the constant `value`.

    A division of integers by 0 sets `*fault`.
    """
    lines: list[str] = []

    def define(formula: str, element: dtype) -> tuple[str, dtype]:
        name = f"value{len(lines)}"
        lines.append(f"const {computed_type(element)} {name} = {formula};")
        return name, element

    def render(term: Term, *operands: tuple[str, dtype]) -> tuple[str, dtype]:
        if term.value is not None:
            formula = literal(term.value, term.dtype)
        elif term.operation == "cast":
            formula = converted(*operands[0], term.dtype)
        else:
            formula = applied(term.operation, operands[0][1], *[name for name, _ in operands])
        if divides_integers(term):
            lines.append(f"if (!{converted(*operands[1], bool_)}) *fault = 1;")
        return define(rounded(formula, term.dtype), term.dtype)

    ((name, element),) = expression.render(list(map(define, inputs, expression.inputs)), render)
    return "\n".join([*lines, f"const {computed_type(element)} value = {name};"])
