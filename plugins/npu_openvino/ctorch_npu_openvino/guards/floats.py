"""Guards for floats. OpenVINO computes float64 in float32, and some of its ops drop a NaN.

Watching every such op would stop OpenVINO from fusing layers. So the guards watch where a NaN can
begin: in an input, a weight, or an op outside its domain. `overflow` sees to the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ctorch.dispatch import HostArray
from ctorch_npu_openvino.guards.flow import (
    MIXING,
    NESTING,
    RESHAPES,
    Flow,
    Guard,
    Node,
    Value,
    kind,
    named,
    operands,
    readers,
    type_name,
)
from ctorch_npu_openvino.library import openvino
from ctorch_npu_openvino.ports import contents

# These turn a NaN into a number, or compare it wrongly. So may a body.
_HIDING = frozenset({
    *("AdaptiveMaxPool", "Clamp", "Exp", "Greater", "GreaterEqual", "HSigmoid", "MaxPool"),
    *("Elu", "LogSoftmax", "Maximum", "Minimum", "ReduceMax", "ReduceMin", "Relu", "Selu"),
    *("Softmax", "TopK", *NESTING),
})  # fmt: skip
# These make a NaN out of two infinities, or one and a zero.
_SUMMING = frozenset({"CumSum", "ReduceMean", "ReduceSum"})
_CANCELLING = frozenset({"Multiply", "Subtract"})
# These make a finite number out of an infinity, as an attention mask needs.
_SATURATING = frozenset({"Clamp", "Exp", "Sigmoid", "Softmax", "Tanh"})
# These have a domain. It holds at least the positive numbers, for the operand at this position.
_POSITIVE_OPERAND = {"Divide": 1, "FloorMod": 1, "Log": 0, "Mod": 1, "Power": 0, "Sqrt": 0}
_NARROW_DOMAIN = frozenset({"Acos", "Acosh", "Asin", "Atanh"})
_MOVING = RESHAPES | {"Assign", "Broadcast", "Concat", "Gather", "Result", "Slice", "Transpose"}
_FLOAT64_ADVICE = (
    "which OpenVINO narrows to float32. Convert the model and its inputs with .float(), or accept "
    "that with properties={'INFERENCE_PRECISION_HINT': 'f32'}"
)


def float64_guards(flow: Flow) -> Iterator[Guard]:
    """Guards that float64 weights, and values which are only moved to an output, fit float32.

    Raises if data or an output is computed in float64. Scalars and ranges may be, as in `linspace`.
    """
    kept: set[Value] = set()
    for node in reversed(flow.nodes):
        op, wide = kind(node), [each for each in operands(node) if type_name(each) == "f64"]
        is_kept = op in ("Result", "Assign") or not kept.isdisjoint(node.outputs())
        if op in _MOVING:
            kept.update(wide if is_kept else ())
        elif _is_float64_weight(node) or (is_kept and op in ("Constant", "Convert", "Parameter")):
            source = node.input_value(0) if op == "Convert" else node.output(0)
            yield Guard(partial(_check_fits_float32, named(node)), [source])
        elif is_kept or (wide and node.output(0) in flow.data and not _is_narrowing(node)):
            raise TypeError(f"{named(node)} takes float64, {_FLOAT64_ADVICE}")


def _is_float64_weight(node: Node) -> bool:
    if kind(node) != "Constant" or type_name(node.output(0)) != "f64":
        return False
    return node.data.ndim > 0 and not all(map(_is_narrowing, readers(node.output(0))))


def _is_narrowing(node: Node) -> bool:
    return kind(node) == "Convert" and type_name(node.output(0)) in ("f32", "f16", "bf16")


def _check_fits_float32(name: str, array: HostArray) -> None:
    with np.errstate(over="ignore"):
        if not np.array_equal(array.astype(np.float32), array, equal_nan=True):
            raise ValueError(f"{name} needs the digits of float64, {_FLOAT64_ADVICE}")


class Fate(NamedTuple):
    """The op, if any, that would hide a NaN of a value, or the NaN that its infinity leads to.

    A Select may be the model's way of removing them, so `nan` and `infinity` stop at one.
    """

    nan: str | None = None
    infinity: str | None = None
    mixed_nan: str | None = None


def nan_guards(flow: Flow, fates: dict[Value, Fate]) -> Iterator[Guard]:
    """A guard for each value whose NaN would be hidden, unless an earlier guard covers it."""
    signs = _Signs()
    unmixed: set[Value] = set()  # which hold the elements of a suspect, mapped one by one
    for node in flow.nodes:
        op = kind(node)
        reads_suspect = op not in MIXING and not unmixed.isdisjoint(operands(node))
        is_suspect = reads_suspect if op == "Select" else _may_begin_nan(node, signs)
        if not (is_suspect or reads_suspect):
            continue
        for value in filter(fates.__contains__, node.outputs()):
            fate = fates[value]
            if op == "Constant" and np.isfinite(contents(node)).all():
                continue
            unmixed.add(value)
            if is_suspect and (fate.nan or fate.infinity):
                yield Guard(partial(_check_finite, named(node), fate), [value])


def empty_mean_guards(flow: Flow) -> Iterator[Guard]:
    """Guards against the mean of no elements, which is NaN, and for OpenVINO 0."""
    for node in flow.nodes:
        if kind(node) == "ReduceMean" and kind((axes := node.input_value(1)).node) == "Constant":
            input, dims = node.input_value(0), contents(axes.node).ravel().tolist()
            shape = input.partial_shape
            if shape.rank.is_dynamic or not all(shape[dim].get_min_length() for dim in dims):
                sizes = openvino().opset13.shape_of(input).output(0)
                yield Guard(partial(_check_not_empty, named(node), dims), [sizes])


def _check_not_empty(name: str, dims: list[int], shape: HostArray) -> None:
    if not shape[dims].all() and np.delete(shape, dims).all():
        raise ValueError(f"{name} has no elements, and OpenVINO would give 0 in place of NaN")


def nan_fates(flow: Flow) -> dict[Value, Fate]:
    """The fate of each float value from which an op that hides NaN can be reached."""
    fates: dict[Value, Fate] = {}
    reads = [node for node in flow.nodes if kind(node) == "ReadValue"]
    assigns = [node for node in flow.nodes if kind(node) == "Assign"]
    _trace_back(flow, fates)
    # What is written to the state meets the fate of what the next run reads from it.
    stored = {x.get_variable_id(): fates[x.output(0)] for x in reads if x.output(0) in fates}
    if stored:
        fates |= {
            x.output(0): stored[key] for x in assigns if (key := x.get_variable_id()) in stored
        }
        _trace_back(flow, fates)
    return fates


def _trace_back(flow: Flow, fates: dict[Value, Fate]) -> None:
    for node in reversed(flow.nodes):
        for value in node.outputs():
            if value.element_type.is_real():
                columns = zip(*(_fate_in(x, fates, flow) for x in readers(value)), strict=True)
                fate = Fate(*(min(filter(None, ops), default=None) for ops in columns))
                if fate.mixed_nan:
                    fates[value] = fate


def _fate_in(reader: Node, fates: dict[Value, Fate], flow: Flow) -> Fate:
    op = kind(reader)
    after = fates.get(reader.output(0), Fate())
    if op in MIXING:
        return Fate(after.mixed_nan, after.mixed_nan, after.mixed_nan)
    if op == "Select":
        return Fate(mixed_nan=after.mixed_nan)
    may_cancel = op in _SUMMING or (op in _CANCELLING and flow.data.issuperset(operands(reader)))
    if may_cancel and after.nan not in ("Exp", "Softmax"):  # which may take masked scores
        after = after._replace(infinity=after.infinity or after.nan)
    if op in _SATURATING:
        after = after._replace(infinity=None)
    if op in _HIDING or (op == "Convert" and type_name(reader.output(0)) == "boolean"):
        return after._replace(nan=op, mixed_nan=op)
    return after


def _may_begin_nan(node: Node, signs: _Signs) -> bool:
    op = kind(node)
    if op == "Power" and _is_whole(node.input_value(1)):
        return False
    if op in _POSITIVE_OPERAND:
        least = _Signs.NOT_NEGATIVE if op == "Sqrt" else _Signs.POSITIVE
        return signs.of(node.input_value(_POSITIVE_OPERAND[op])) < least
    return op in ("Parameter", "Constant") or op in _NARROW_DOMAIN or op in NESTING


def _is_whole(value: Value) -> bool:
    node = value.node
    return kind(node) == "Constant" and bool(
        ((contents(node) >= 0) & (contents(node) % 1 == 0)).all()
    )


class _Signs:
    """Proves values positive, so that the root and quotient of a normalisation need no guard."""

    UNKNOWN, NOT_NEGATIVE, POSITIVE = range(3)
    _DEPTH = 12

    def __init__(self) -> None:
        self.of = cache(self._of)

    def _of(self, value: Value, depth: int = _DEPTH) -> int:
        node, op = value.node, kind(value.node)
        if not depth:
            return self.UNKNOWN
        if op == "Constant":
            return int((contents(node) >= 0).all()) + int((contents(node) > 0).all())
        read = operands(node)
        if op in ("Abs", "Exp", "Relu", "Sigmoid") or (op == "Multiply" and read[0] == read[1]):
            return self.NOT_NEGATIVE
        if op in RESHAPES or op in ("Broadcast", "Convert", "ReduceMean", "ReduceSum", "Sqrt"):
            return self.of(read[0], depth - 1)
        if op == "Power" and _is_whole(read[1]) and not (contents(read[1].node) % 2).any():
            return self.NOT_NEGATIVE
        if op not in ("Add", "Divide", "Maximum", "Multiply"):
            return self.UNKNOWN
        low, high = sorted(self.of(each, depth - 1) for each in read)
        return high if op == "Maximum" or (op == "Add" and low) else low


def _check_finite(name: str, fate: Fate, array: HostArray) -> None:
    if np.isfinite(array).all():
        return
    flaw, op = ("NaN", fate.nan) if np.isnan(array).any() else ("an infinity", fate.infinity)
    if op:
        raise ValueError(
            f"{name} holds {flaw}, and OpenVINO's {op} would turn the resulting NaN into a "
            "number; remove it first, as with nan_to_num()"
        )
