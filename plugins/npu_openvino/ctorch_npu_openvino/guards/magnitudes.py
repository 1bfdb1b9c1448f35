"""Bounding how large a graph's floats can become, to prove that most ops cannot overflow.

A magnitude is the binary logarithm of such a bound. Watching every layer would stop OpenVINO from
fusing them, so the runs watch only the few values at which the proof needs a fresh start.
"""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np

from ctorch_npu_openvino.guards.flow import (
    MIXING,
    RESHAPES,
    Flow,
    Node,
    Value,
    kind,
    operands,
    type_name,
)
from ctorch_npu_openvino.ports import contents

WATCHED = 48  # what a run holds a watched value to
GIVEN = 127.5  # an input or a mask: any float32, and the other guards see to its infinities
OVERFLOWED = 128
_RISKY = 100  # which leaves room for the pointwise ops between two layers
_TINIEST = -149
_COUNT = 32  # of the terms of a sum whose length is not known
_NORMALISED = _COUNT // 2

_BOUNDED = frozenset({
    *("Acos", "Asin", "Atan", "Cos", "Erf", "HSigmoid", "RandomUniform", "Sigmoid", "Sign"),
    *("Sin", "Softmax", "SoftSign", "Tanh"),
})  # fmt: skip
# The entries of these are no larger than those of their operands.
_KEEPING = RESHAPES | {
    *("Abs", "AdaptiveMaxPool", "Assign", "Broadcast", "Concat", "ConvertLike", "DepthToSpace"),
    *("Gather", "GatherElements", "GatherND", "Gelu", "HSwish", "MaxPool", "Maximum", "Minimum"),
    *("Mish", "Negative", "Pad", "ReduceMax", "ReduceMin", "Relu", "Result", "Roll", "Select"),
    *("ScatterNDUpdate", "Slice", "SpaceToDepth", "Split", "StridedSlice", "Swish", "Tile"),
    *("TopK", "Transpose", "VariadicSplit"),
}
_NEARLY_KEEPING = frozenset({
    *("Ceiling", "Elu", "Floor", "Interpolate", "LogSoftmax", "Round", "SoftPlus", "Sqrt"),
})  # fmt: skip
SUMS = frozenset({"AdaptiveAvgPool", "AvgPool", "CumSum", "ReduceMean", "ReduceSum"})


class Magnitudes:
    """The magnitude of every value, provided that each run holds the `watched` ones to `WATCHED`.

    Only an op whose result is among those that `matter` has its operands watched. `unproven` are
    the products and normalisations that may overflow all the same.
    """

    def __init__(self, flow: Flow, matter: Container[Value]) -> None:
        self._data, self._matter = flow.data, matter
        self._weights: dict[Value, float] = {}
        self._growing: set[str] = set()  # the variables that are not proven to stay small
        while True:
            self._found: dict[Value, float] = {}
            self.watched: list[Value] = []
            self.unproven: set[Value] = set()
            for node in flow.nodes:
                real = [each for each in node.outputs() if each.element_type.is_real()]
                if real and kind(node) != "Constant":
                    self._found |= dict.fromkeys(real, self._of_result(node))
            stores = [x for x in flow.nodes if kind(x) == "Assign"]
            grown = {x.get_variable_id() for x in stores if self[x.input_value(0)] > WATCHED}
            if grown <= self._growing:
                break
            self._growing |= grown

    def __getitem__(self, value: Value) -> float:
        element = value.element_type
        if not element.is_real():
            return 0 if type_name(value) == "boolean" else element.bitwidth
        if value in self._found:
            return self._found[value]
        if value not in self._weights:
            is_readable = element.bitwidth >= 16
            self._weights[value] = _of_array(contents(value.node)) if is_readable else 16
        return self._weights[value]

    def _of_result(self, node: Node) -> float:
        op, read = kind(node), operands(node)
        real = [self[each] for each in read if each.element_type.is_real()]
        if op in _BOUNDED:
            return 2
        if op in MIXING:
            return self._of_mixture(node)
        if op == "Parameter":
            return GIVEN
        if op == "ReadValue":
            return math.inf if node.get_variable_id() in self._growing else max([WATCHED, *real])
        if op == "Clamp":
            bounds = node.get_attributes()
            limit = _of_array(np.array([bounds["min"], bounds["max"]]))
            return limit if limit < _RISKY else max(*real, _RISKY)
        if op in ("Multiply", "Divide") and _normalises(node):
            return _NORMALISED
        if op == "Divide":
            real = real[:1]
        # No factor, however small, makes an infinity finite.
        return max([self._grown(node, real), *(each for each in real if each >= GIVEN)])

    def _grown(self, node: Node, real: list[float]) -> float:
        op, read = kind(node), operands(node)
        if op in _KEEPING and node.get_attributes().get("reduction", "none") == "none":
            return max(real)
        if op in _NEARLY_KEEPING:
            return max(*real, 5) + (2 if max(real) < GIVEN or op == "Interpolate" else 0)
        if op in SUMS or op.startswith("Scatter"):
            return max(real) + _COUNT
        match op:
            case "Convert":
                is_narrowed = type_name(node.output(0)) == "f16" and self[read[0]] > 15
                return math.inf if is_narrowed else self[read[0]]
            case "Range":
                return max(map(self.__getitem__, read))
            case "Add" | "Subtract":
                return float(np.logaddexp2(real[0], real[1]))
            case "Multiply":
                return sum(real)
            case "PRelu":
                return real[0] + max(real[1], 0)
            case "Divide":
                return real[0] - _least(read[1])
            case "Exp" if real[0] < 7:
                return 2 ** real[0] * math.log2(math.e)
            case "Log":
                return max(GIVEN, real[0])
            case "Power" if kind(read[1].node) == "Constant" and contents(read[1].node).size == 1:
                power = float(contents(read[1].node).item())
                return power * (real[0] if power > 0 else _least(read[0])) if power else 0
            case "BatchNormInference":
                input, weight, bias, mean, _ = real
                least = max(_least(read[4]), _logarithm(node.get_attributes()["epsilon"]))
                return float(np.logaddexp2(np.logaddexp2(input, mean) + weight - least / 2, bias))
        return math.inf

    def _of_mixture(self, node: Node) -> float:
        read = [each for each in operands(node) if each.element_type.is_real()]

        def largest_sum() -> float:
            return sum(sorted(map(self.__getitem__, read))[-2:]) + _terms(node)

        if largest_sum() >= _RISKY and any(each in self._matter for each in node.outputs()):
            for each in read:
                if each in self._data and self[each] > WATCHED:
                    self.watched.append(each)
                    self._found[each] = WATCHED
        largest = max(largest_sum(), *(self[each] for each in read if self[each] >= GIVEN), 0)
        if largest >= GIVEN:
            self.unproven.update(node.outputs())
        return _NORMALISED if kind(node) == "MVN" else largest


def _terms(node: Node) -> float:
    """The logarithm of how many products one entry of a mixing op's result sums."""
    if kind(node) == "MatMul" or "Convolution" in kind(node):
        shape = node.input_value(1).partial_shape
        if shape.is_static:
            sizes = list(shape.to_shape())
            if kind(node) == "MatMul":
                return _logarithm(max(sizes[-2:]))
            return _logarithm(math.prod(sizes[0 if "Backprop" in kind(node) else 1 :]))
    return _COUNT


def _logarithm(number: float) -> float:
    return math.log2(number) if number > 0 else _TINIEST


def _of_array(array: np.ndarray) -> float:
    largest = max(-float(array.min(initial=0)), float(array.max(initial=0)))
    return min(_logarithm(largest), GIVEN) if largest == largest else GIVEN


def _least(value: Value) -> float:
    """The logarithm of a lower bound on the size of a divisor."""
    node = value.node
    op, read = kind(node), operands(node)
    if op == "Constant":
        least = float(np.abs(contents(node)).min(initial=np.inf))
        return math.log2(least) if least > 0 else -math.inf
    if op in RESHAPES or op == "Sqrt":
        return _least(read[0]) / (2 if op == "Sqrt" else 1)
    has_floor = op == "Maximum" or (op == "Add" and is_not_negative(read[0]))
    return _least(read[1]) if has_floor and _is_positive_constant(read[1]) else -math.inf


def _is_positive_constant(value: Value) -> bool:
    return kind(value.node) == "Constant" and bool((contents(value.node) > 0).all())


def is_not_negative(value: Value) -> bool:
    """Whether the op that makes a value shows that it has no negative entry."""
    op = kind(value.node)
    if op in SUMS:
        return is_not_negative(value.node.input_value(0))
    return op in ("Abs", "Exp", "Relu", "Sqrt") or _squared(value) is not None


def _squared(value: Value) -> Value | None:
    """The value that this one is the square of."""
    op, read = kind(value.node), operands(value.node)
    if op == "Power" and kind(read[1].node) == "Constant" and (contents(read[1].node) == 2).all():
        return read[0]
    return read[0] if op == "Multiply" and read[0] == read[1] else None


def _normalises(node: Node) -> bool:
    """Whether a product or quotient divides a value by its own root mean square, or its norm."""
    input, divisor = operands(node)
    if kind(node) == "Multiply":
        if kind(divisor.node) != "Divide":
            return False
        one, divisor = operands(divisor.node)
        if kind(one.node) != "Constant" or (contents(one.node) != 1).any():
            return False
    if _least(divisor) < _TINIEST:
        return False
    for expected in ({"Sqrt"}, {"ReduceMean", "ReduceSum"}):
        while kind(divisor.node) in ("Add", "Maximum"):
            divisor, floor = operands(divisor.node)
            if not _is_positive_constant(floor):
                return False
        if kind(divisor.node) not in expected:
            return False
        divisor = divisor.node.input_value(0)
    square_root = _squared(divisor)
    return square_root is not None and bool(square_root == input)
