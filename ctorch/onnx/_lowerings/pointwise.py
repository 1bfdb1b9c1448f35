"""Element-by-element ops."""

from __future__ import annotations

import math

from ctorch.dispatch import Spec, bool_, float64
from ctorch.onnx._graph import Graph, Operand, Value
from ctorch.onnx._lowerings.table import Lowering, computes, moves

_NAMESAKES = (
    *("abs", "neg", "ceil", "floor", "round", "sqrt", "exp", "log"),
    *("sin", "cos", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("add", "sub", "mul", "div", "pow"),
)
_RENAMED = {"maximum": "Max", "minimum": "Min", "eq": "Equal", "lt": "Less", "le": "LessOrEqual"}


def _direct(op_type: str) -> Lowering:
    return lambda graph, result, *operands: graph.op(op_type, *operands)


def _bitwise(op_type: str) -> Lowering:
    def lowering(graph: Graph, result: Spec, *operands: Value | int) -> str:
        dtype = result.dtype
        names = [x if isinstance(x, Value) else graph.constant(x, dtype) for x in operands]
        return graph.op(op_type if dtype is bool_ else f"Bitwise{op_type}", *names)

    return lowering


for _name, _op_type in ({name: name.title() for name in _NAMESAKES} | _RENAMED).items():
    computes(_name)(_direct(_op_type))
for _name in ("and", "or", "xor", "not"):
    moves(f"bitwise_{_name}")(_bitwise(_name.title()))


@computes("ne")
def _ne(graph: Graph, result: Spec, input: Value, other: Value) -> str:
    return graph.op("Not", graph.op("Equal", input, other))


@computes("where")
def _where(graph: Graph, result: Spec, input: Value, other: Value, condition: Value) -> str:
    return graph.op("Where", graph.cast(condition, bool_), input, other)


@computes("clamp")
def _clamp(graph: Graph, result: Spec, input: Value, low: Value | None, high: Value | None) -> str:
    raised = input.name if low is None else graph.op("Max", input, low)
    return raised if high is None else graph.op("Min", raised, high)


@computes("rsqrt")
def _rsqrt(graph: Graph, result: Spec, input: Value) -> str:
    return graph.op("Reciprocal", graph.op("Sqrt", input))


@computes("tan")
def _tan(graph: Graph, result: Spec, input: Value) -> str:
    if result.dtype is float64:  # ONNX Runtime has no such Tan
        return graph.op("Div", graph.op("Sin", input), graph.op("Cos", input))
    return graph.op("Tan", input)


@computes("atan2")
def _atan2(graph: Graph, result: Spec, rise: Value, run: Value) -> str:
    zero, one, pi, minus_pi = (graph.constant(x, result.dtype) for x in (0, 1, math.pi, -math.pi))
    # Dividing by the run's size, with 1 for the origin, keeps 0 / 0 and negative zeros out.
    is_flat = graph.op("Equal", rise, zero)
    reach = graph.op("Where", is_flat, one, graph.op("Abs", run))
    angle = graph.op("Atan", graph.op("Div", rise, reach))
    half_turn = graph.op("Where", graph.op("Less", rise, zero), minus_pi, pi)
    return graph.op("Where", graph.op("Less", run, zero), graph.op("Sub", half_turn, angle), angle)


@computes("fmod")
def _fmod(graph: Graph, result: Spec, input: Value, other: Value) -> str:
    if result.dtype.is_floating_point:
        return graph.op("Mod", input, other, fmod=1)
    # Runtimes take `fmod` through floats, which lose the low bits of a large integer.
    size = graph.op("Mod", graph.op("Abs", input), graph.op("Abs", other))
    return graph.op("Mul", size, graph.op("Sign", input))


@computes("remainder")
def _remainder(graph: Graph, result: Spec, input: Value, other: Value) -> str:
    return NotImplemented if result.dtype.is_floating_point else graph.op("Mod", input, other)


@computes("floor_divide")
def _floor_divide(graph: Graph, result: Spec, input: Value, other: Value) -> str:
    def exact_quotient(rest: Operand) -> str:
        return graph.op("Div", graph.op("Sub", input, rest), other)

    if not result.dtype.is_floating_point:
        return exact_quotient(graph.op("Mod", input, other))
    # The floor of the rounded quotient would be one too high for 1 // 0.1.
    zero, rest = graph.constant(0, result.dtype), graph.op("Mod", input, other, fmod=1)
    signs = graph.op("Mul", graph.op("Sign", rest), graph.op("Sign", other))
    is_above = graph.cast(graph.op("Less", signs, zero), result.dtype)
    floor = graph.op("Sub", graph.op("Round", exact_quotient(rest)), is_above)
    return graph.op("Where", graph.op("Equal", other, zero), graph.op("Div", input, other), floor)


@computes("relu")
def _relu(graph: Graph, result: Spec, input: Value) -> str:
    if result.dtype.is_floating_point:
        return graph.op("Relu", input)
    return graph.op("Max", input, graph.constant(0, result.dtype))


@computes("leaky_relu")
def _leaky_relu(graph: Graph, result: Spec, input: Value, slope: float) -> str:
    return graph.op("LeakyRelu", input, alpha=float(slope))


@computes("hardtanh")
def _hardtanh(graph: Graph, result: Spec, input: Value, low: float, high: float) -> str:
    return graph.op("Clip", input, *(graph.constant(bound, result.dtype) for bound in (low, high)))


@computes("gelu")
def _gelu(graph: Graph, result: Spec, input: Value, approximate: str) -> str:
    if graph.has("Gelu"):
        return graph.op("Gelu", input, approximate=approximate)
    if approximate == "tanh":
        return NotImplemented
    # Runtimes fuse this form of `Gelu`. ONNX has no erfc, so the decomposition is long.
    half, one, root = (graph.constant(x, result.dtype) for x in (0.5, 1, math.sqrt(2)))
    gate = graph.op("Add", graph.op("Erf", graph.op("Div", input, root)), one)
    return graph.op("Mul", graph.op("Mul", input, gate), half)


@computes("silu")
def _silu(graph: Graph, result: Spec, input: Value) -> str:
    return graph.op("Mul", input, graph.op("Sigmoid", input))
