"""A fused group of pointwise nodes, as one formula on vectors."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctorch import plan

from ..codegen import elementary
from ..codegen.values import (
    BYTE,
    FLOAT32,
    FLOAT64,
    INT64,
    Value,
    intrinsic,
    maximum,
    minimum,
    multiply_add,
    select,
)
from ..kernels.elementwise import casts, formulas

REALS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = (*REALS, "int64")
BITS = ("bool", "int64")
DTYPES = (*NUMBERS, "bool")
COPIES = ("clone", "contiguous", "cast", "full")


class Rule(NamedTuple):
    function: Callable[..., Value]
    dtypes: tuple[str, ...]
    cycles: int = 1  # for a vector


def _same(x: Value) -> Value:
    return x


RULES = {
    **dict.fromkeys(COPIES, Rule(_same, DTYPES, 0)),
    "add": Rule(operator.add, NUMBERS),
    "sub": Rule(operator.sub, NUMBERS),
    "mul": Rule(operator.mul, NUMBERS),
    "multiply_add": Rule(multiply_add, REALS),
    "neg": Rule(operator.neg, NUMBERS),
    "div": Rule(operator.truediv, REALS, 4),
    "abs": Rule(abs, REALS),
    "maximum": Rule(maximum, NUMBERS, 2),
    "minimum": Rule(minimum, NUMBERS, 2),
    "clamp": Rule(lambda x, low, high: minimum(maximum(x, low), high), REALS, 4),
    "eq": Rule(Value.equals, DTYPES),
    "ne": Rule(lambda x, other: ~x.equals(other), DTYPES),
    "lt": Rule(operator.lt, NUMBERS),
    "le": Rule(operator.le, NUMBERS),
    "where": Rule(lambda x, other, condition: select(condition, x, other), DTYPES),
    "bitwise_and": Rule(operator.and_, BITS),
    "bitwise_or": Rule(operator.or_, BITS),
    "bitwise_xor": Rule(operator.xor, BITS),
    "bitwise_not": Rule(operator.invert, BITS),
    "floor": Rule(partial(intrinsic, "floor"), REALS),
    "ceil": Rule(partial(intrinsic, "ceil"), REALS),
    "trunc": Rule(partial(intrinsic, "trunc"), REALS),
    "sqrt": Rule(elementary.sqrt, REALS, 5),
    "rsqrt": Rule(formulas.rsqrt, REALS, 8),
    "exp": Rule(elementary.exp, REALS, 10),
    "log": Rule(elementary.log, REALS, 12),
    "tanh": Rule(elementary.tanh, REALS, 12),
    "sigmoid": Rule(elementary.sigmoid, REALS, 12),
    "erf": Rule(elementary.erf, REALS, 24),
    "silu": Rule(formulas.silu, REALS, 12),
    "silu_backward": Rule(formulas.silu_backward, REALS, 14),
    "relu": Rule(formulas.relu, REALS),
    "relu_backward": Rule(formulas.relu_backward, REALS),
    "sigmoid_backward": Rule(formulas.sigmoid_backward, REALS, 2),
    "tanh_backward": Rule(formulas.tanh_backward, REALS, 2),
    "leaky_relu": Rule(formulas.leaky_relu, REALS, 2),
    "leaky_relu_backward": Rule(formulas.leaky_relu_backward, REALS, 2),
    "hardtanh": Rule(formulas.hardtanh, REALS, 2),
    "hardtanh_backward": Rule(formulas.hardtanh_backward, REALS, 2),
    "dropout_backward": Rule(lambda x, kept, scale: x * select(kept, scale, 0), REALS, 2),
    # These have their last argument in their name.
    "pow 2": Rule(formulas.square, NUMBERS),
    "pow 3": Rule(formulas.cube, NUMBERS, 2),
    "gelu none": Rule(formulas.exact_gelu, REALS, 18),
    "gelu tanh": Rule(formulas.tanh_gelu, REALS, 14),
    "gelu_backward none": Rule(formulas.exact_gelu_backward, REALS, 20),
    "gelu_backward tanh": Rule(formulas.tanh_gelu_backward, REALS, 16),
}


def _rule_and_operands(node: plan.Node) -> tuple[str, Sequence[Any]]:
    name, arguments = node.name, node.arguments
    if name in ("gelu", "gelu_backward"):
        return f"{name} {arguments[-1]}", arguments[:-1]
    if name == "pow" and not isinstance(arguments[1], plan.Value):
        return f"pow {arguments[1]:.17g}", arguments[:1]
    if name in COPIES:
        return name, [node["value"] if name == "full" else arguments[0]]
    if name == "clamp":
        low, high = arguments[1:]
        return name, (
            arguments[0],
            -np.inf if low is None else low,
            np.inf if high is None else high,
        )
    if name == "dropout_backward":
        return name, (*arguments[:2], 1 / (1 - node["p"]) if node["p"] < 1 else 0)
    return name, arguments


def _computing_dtype(node: plan.Node) -> Any:
    return node.operands[0].dtype if node.operands else node.result.dtype


def is_expressible(node: plan.Node) -> bool:
    """Whether a node can be part of an expression."""
    rule = RULES.get(_rule_and_operands(node)[0])
    if rule is None or not node.result.nbytes or _computing_dtype(node).name not in rule.dtypes:
        return False
    source, target = _computing_dtype(node).name, node.result.dtype.name
    if node.name == "where" and not all(
        isinstance(each, plan.Value) for each in node.arguments[2:]
    ):
        return False
    if node.name == "cast":
        # Out of range, a real has no defined integer. And rounding twice could miss a half type.
        is_wide = source in ("float64", "int64")
        if (target == "int64" and source in REALS) or (is_wide and target in REALS[2:]):
            return False
    return target in DTYPES


class Term(NamedTuple):
    rule: str
    dtype: str  # of the result
    operands: tuple[int, ...]  # numbered through the inputs, and then the terms


@dataclass(frozen=True)
class Expression:
    """A formula that is known by its contents, so that equal groups share their code."""

    inputs: tuple[str, ...]  # dtypes
    terms: tuple[Term, ...]
    outputs: tuple[int, ...]

    def __call__(self, *loaded: Value) -> tuple[Value, ...]:
        values = [_decoded(*pair) for pair in zip(loaded, self.inputs, strict=True)]
        dtypes = list(self.inputs)
        for rule, dtype, operands in self.terms:
            result = RULES[rule].function(*(values[operand] for operand in operands))
            values.append(_converted(result, dtype))
            dtypes.append(dtype)
        return tuple(_encoded(values[output], dtypes[output]) for output in self.outputs)

    @property
    def cycles(self) -> int:
        return sum(RULES[term.rule].cycles + 8 * (term.dtype in REALS[2:]) for term in self.terms)


def express(
    nodes: Sequence[plan.Node], outputs: Sequence[plan.Value], first: Sequence[plan.Value] = ()
) -> tuple[Expression, list[plan.Value | np.ndarray]]:
    """The expression for `outputs`, and its inputs: `first`, other values, and numbers.

    Numbers are rank-0 arrays that the code reads, so that it serves other numbers too.
    """
    made = {node.result for node in nodes}
    outer = [each for node in nodes for each in node.operands] + list(outputs)
    inputs: list[Any] = list(dict.fromkeys([*first, *(each for each in outer if each not in made)]))
    dtypes = [each.dtype.name for each in inputs]
    calls = []
    for node in nodes:
        rule, arguments = _rule_and_operands(node)
        operands = []
        for argument in arguments:
            if not isinstance(argument, plan.Value):
                argument = _number(argument, node)
                inputs.append(argument)
                dtypes.append(argument.dtype.name)
            operands.append(argument)
        calls.append((rule, node.result, operands))
    numbers = {
        id(each): number for number, each in enumerate([*inputs, *(n.result for n in nodes)])
    }
    terms = tuple(
        Term(rule, result.dtype.name, tuple(numbers[id(each)] for each in operands))
        for rule, result, operands in calls
    )
    return Expression(tuple(dtypes), terms, tuple(numbers[id(each)] for each in outputs)), inputs


def _number(value: Any, node: plan.Node) -> np.ndarray:
    """Half types compute in float32, and their comparisons round the number first."""
    dtype = _computing_dtype(node)
    is_widened = dtype.name in REALS[2:] and node.result.dtype is dtype
    with np.errstate(over="ignore"):
        return np.asarray(value, np.float32 if is_widened else dtype.numpy)


_FROM_BITS = {"float16": casts.from_half, "bfloat16": casts.from_bfloat16}
_TO_BITS = {"float16": casts.to_half, "bfloat16": casts.to_bfloat16}


def _decoded(loaded: Value, dtype: str) -> Value:
    """A loop loads by size alone: 4 or 8 bytes as a real, perhaps widened, and fewer as bits."""
    if dtype == "bool":
        return ~loaded.equals(0)
    if dtype == "int64":
        return loaded.reinterpret()
    return _FROM_BITS[dtype](loaded) if dtype in _FROM_BITS else _converted(loaded, dtype)


def _encoded(value: Value, dtype: str) -> Value:
    if dtype == "bool":
        return value.unsigned(BYTE)
    if dtype == "int64":
        return value.reinterpret()
    return _TO_BITS[dtype](value) if dtype in _TO_BITS else value


def _converted(value: Value, dtype: str) -> Value:
    """`value` as `dtype` would hold it. Half types are rounded, and stay in float32."""
    is_condition = not value.is_real and value.element.width == 1
    if dtype == "bool":
        return value if is_condition else ~value.equals(0)
    value = value.unsigned(INT64 if dtype == "int64" else BYTE) if is_condition else value
    value = value.to({"int64": INT64, "float64": FLOAT64}.get(dtype, FLOAT32))
    return _FROM_BITS[dtype](_TO_BITS[dtype](value)) if dtype in _TO_BITS else value
