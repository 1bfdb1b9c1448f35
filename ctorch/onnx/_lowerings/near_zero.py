"""Functions whose small results runtimes get right only to an absolute error.

Tricks that recover a rounding error do not help, because runtimes simplify `(x + 1) - 1` to `x`.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import factorial, pi, sqrt

from ctorch.dispatch import Spec, dtype, float64
from ctorch.onnx._graph import Graph, Operand, Value
from ctorch.onnx._lowerings.table import computes

_SERIES_RADIUS = 0.25


def _polynomial(graph: Graph, input: Operand, coefficients: Sequence[float], element: dtype) -> str:
    """Horner's rule. The constant term comes first."""
    total = graph.constant(coefficients[-1], element)
    for each in reversed(coefficients[:-1]):
        total = graph.op("Add", graph.op("Mul", total, input), graph.constant(each, element))
    return total


def _spliced(graph: Graph, input: Value, series: str, elsewhere: str) -> str:
    radius = graph.constant(_SERIES_RADIUS, input.dtype)
    return graph.op("Where", graph.op("Less", graph.op("Abs", input), radius), series, elsewhere)


@computes("log1p", in_float16=False)
def _log1p(graph: Graph, result: Spec, input: Value) -> str:
    # This is the series of 2 * atanh(ratio), where the ratio is x / (2 + x).
    one, two = (graph.constant(each, result.dtype) for each in (1, 2))
    ratio = graph.op("Div", input, graph.op("Add", input, two))
    coefficients = [2 / (2 * n + 1) for n in range(10 if result.dtype is float64 else 4)]
    slope = _polynomial(graph, graph.op("Mul", ratio, ratio), coefficients, result.dtype)
    plain = graph.op("Log", graph.op("Add", input, one))
    return _spliced(graph, input, graph.op("Mul", ratio, slope), plain)


@computes("expm1", in_float16=False)
def _expm1(graph: Graph, result: Spec, input: Value) -> str:
    coefficients = [1 / factorial(n + 1) for n in range(12 if result.dtype is float64 else 6)]
    series = graph.op("Mul", input, _polynomial(graph, input, coefficients, result.dtype))
    plain = graph.op("Sub", graph.op("Exp", input), graph.constant(1, result.dtype))
    return _spliced(graph, input, series, plain)


@computes("erf", in_float16=False)
def _erf(graph: Graph, result: Spec, input: Value) -> str:
    terms = range(9 if result.dtype is float64 else 5)
    coefficients = [2 / sqrt(pi) * (-1) ** n / (factorial(n) * (2 * n + 1)) for n in terms]
    slope = _polynomial(graph, graph.op("Mul", input, input), coefficients, result.dtype)
    return _spliced(graph, input, graph.op("Mul", input, slope), graph.op("Erf", input))


@computes("sigmoid")
def _sigmoid(graph: Graph, result: Spec, input: Value) -> str:
    # ONNX Runtime's Sigmoid is 0 below -18, where a logarithm of it should be finite.
    decay = graph.op("Exp", graph.op("Neg", input))
    return graph.op("Reciprocal", graph.op("Add", decay, graph.constant(1, result.dtype)))
