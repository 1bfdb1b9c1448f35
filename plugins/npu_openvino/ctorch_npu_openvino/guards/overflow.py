"""Guards for the NaN that an overflow leads to, and mending the ops that mishandle an infinity.

Both add a few nodes, but only where `Magnitudes` cannot prove the values finite.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray
from ctorch_npu_openvino.guards.floats import Fate
from ctorch_npu_openvino.guards.flow import Flow, Guard, Node, Value, kind, named, operands, readers
from ctorch_npu_openvino.guards.magnitudes import (
    GIVEN,
    OVERFLOWED,
    SUMS,
    WATCHED,
    Magnitudes,
    is_not_negative,
)
from ctorch_npu_openvino.library import openvino

# These make a NaN out of an infinity in one operand, or in both.
_FROM_ONE = SUMS | {"Cos", "FloorMod", "Gelu", "Mish", "Mod", "Multiply", "Sin", "Swish", "Tan"}
_FROM_BOTH = frozenset({"Add", "Divide", "Subtract"})
_SOFTMAXES = frozenset({"LogSoftmax", "Softmax"})
# These start from the extreme of the finite numbers, and so never give this infinity.
_NEVER_GIVEN = {"MaxPool": -math.inf, "ReduceMax": -math.inf, "ReduceMin": math.inf}
_GELU_IS_IDENTITY = 16  # from here on


def overflow_guards(flow: Flow, fates: Mapping[Value, Fate], sizes: Magnitudes) -> Iterator[Guard]:
    """Guards that the watched values stay small, and that no op makes a NaN that gets hidden."""
    ops = openvino().opset13
    for value in sizes.watched:
        check = partial(_check_small, named(value.node))
        if kind(value.node) != "Parameter":
            value = _largest(value if is_not_negative(value) else ops.abs(value).output(0))
        yield Guard(check, [value])
    for node in flow.nodes:
        value = node.output(0)
        if value in flow.data and value in fates and _may_make_nan(node, sizes):
            if _is_attention(node):  # which a guard on the weights would stop from being fused
                value = readers(value)[0].output(0)
                if fates[value].mixed_nan == "Softmax":
                    continue  # a residual or the next product still shows it
            elif [kind(each) for each in readers(value)] == ["Select"]:  # which may remove it
                value = readers(value)[0].output(0)
            is_nan = ops.convert(_makes_nan(value), "f32").output(0)
            fate = fates[value]
            if hiding := fate.nan or fate.mixed_nan:
                yield Guard(partial(_check_no_nan, named(node), hiding), [_largest(is_nan)])


def _may_make_nan(node: Node, sizes: Magnitudes) -> bool:
    op, read = kind(node), [each for each in operands(node) if each.element_type.is_real()]
    if op in _SOFTMAXES:
        return sizes[read[0]] >= GIVEN
    if op in _FROM_BOTH:
        return min(map(sizes.__getitem__, read)) >= GIVEN and sizes[node.output(0)] >= OVERFLOWED
    if op in _FROM_ONE:
        may_overflow = max(map(sizes.__getitem__, read)) >= OVERFLOWED
        return may_overflow and not is_not_negative(node.output(0))  # as a sum of squares is
    return node.output(0) in sizes.unproven


def _makes_nan(value: Value) -> Any:
    ops, op = openvino().opset13, kind(value.node)
    if op not in ("Add", "Subtract"):
        return ops.not_equal(value, value)
    # The operands tell, since a fused multiply and add would skip the product's overflow.
    left, right = operands(value.node)
    cancels = ops.equal(left, right if op == "Subtract" else ops.negative(right))
    return ops.logical_and(cancels, ops.is_inf(left))


def _is_attention(node: Node) -> bool:
    """Whether this is a softmax whose rows one product sums, so that it spreads a NaN itself."""
    if kind(node) != "Softmax" or len(after := readers(node.output(0))) != 1:
        return False
    rank = node.output(0).partial_shape.rank
    last = (-1, rank.get_length() - 1) if rank.is_static else (-1,)
    return (
        kind(after[0]) == "MatMul"
        and after[0].input_value(0) == node.output(0)
        and not after[0].get_attributes()["transpose_a"]
        and node.get_attributes()["axis"] in last
    )


def _largest(value: Value) -> Value:
    ops = openvino().opset13
    if value.partial_shape.rank.is_dynamic or not len(value.partial_shape):
        value = ops.reshape(value, np.array([-1]), special_zero=False).output(0)
    return ops.reduce_max(value, np.arange(len(value.partial_shape))).output(0)


def _check_small(name: str, array: HostArray) -> None:
    largest = max(-float(array.min(initial=0)), float(array.max(initial=0)))
    if largest > 2.0**WATCHED and (array.ndim or array > 0):  # an empty maximum is negative
        raise ValueError(
            f"{name} holds {largest:.3g}, which is beyond 2**{WATCHED}, so a later layer may "
            "overflow into a NaN that OpenVINO would turn into a number; scale it down"
        )


def _check_no_nan(name: str, hiding: str, found: HostArray) -> None:
    if found > 0:
        raise ValueError(
            f"{name} has made a NaN out of an infinity, and OpenVINO's {hiding} would turn it into "
            "a number; scale the values down, or clamp them first"
        )


def mend_infinities(flow: Flow, sizes: Magnitudes) -> None:
    """Correct the results of maxima, GELU and softmax wherever an infinity may reach them."""
    for node in flow.nodes:
        op = kind(node)
        if op in _NEVER_GIVEN or op == "Gelu" or (op in _SOFTMAXES and not _is_attention(node)):
            input, result = node.input_value(0), node.output(0)
            if input.element_type.is_real() and sizes[input] >= GIVEN - 1:
                targets = result.get_target_inputs()
                mended = _mended(node, input, result).output(0)
                for target in targets:
                    target.replace_source_output(mended)


def _mended(node: Node, input: Value, result: Value) -> Any:
    module, op = openvino(), kind(node)
    ops = module.opset13

    def number(value: float) -> Any:
        return ops.convert(ops.constant(np.float32(value)), input.element_type)

    if op == "Gelu":  # the comparison goes this way round, because OpenVINO's `>` is true of NaN
        return ops.select(ops.less(number(_GELU_IS_IDENTITY), input), input, result)
    if op in _SOFTMAXES:
        total = ops.reduce_sum(result, np.array([node.get_attributes()["axis"]]), keep_dims=True)
        return ops.select(ops.not_equal(total, total), total, result)
    # The same op on marks tells whether any entry was something else.
    missing = _NEVER_GIVEN[op]
    is_other = ops.not_equal(input, number(missing))
    marks = ops.select(is_other, number(-math.copysign(1, missing)), number(0)).output(0)
    factory = module.utils.node_factory.NodeFactory(node.get_type_info().version_id)
    marked = factory.create(op, [marks, *operands(node)[1:]], node.get_attributes()).output(0)
    return ops.select(ops.equal(marked, number(0)), number(missing), result)
