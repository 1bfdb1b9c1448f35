"""Guards for integers. OpenVINO checks few indices, and computes int64 in int32 or in float32."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray
from ctorch_npu_openvino.guards.flow import (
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

_INT32_BITS = 31
_FLOAT32_BITS = 24
_FEW = 64  # indices, which Python checks faster than NumPy, as for one token

# For each op that indexes, the position of its axis operand, if it has one.
_AXIS_OPERAND = {
    "Gather": 2,
    "GatherElements": None,
    "GatherND": None,
    "ScatterElementsUpdate": 3,
    "ScatterNDUpdate": None,
    "ScatterUpdate": 3,
}
# These are exact in int32. Each has its formula, to find in float64 whether it overflows.
_WRAPPING: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Subtract": np.subtract,
    "Multiply": np.multiply,
    "BitwiseLeftShift": lambda input, distance: input * np.exp2(distance),
    "CumSum": lambda input, axis: np.abs(input).sum(int(axis.item())),
}
_DIVIDING = frozenset({"Divide", "FloorMod", "Mod"})
# These pass their integers through float32, as do scatters with a reduction.
_ROUNDING = _DIVIDING | {
    *("Clamp", "Einsum", "MatMul", "MaxPool", "Power", "Relu"),
    *("ReduceL1", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
}


def integer_guards(flow: Flow) -> Iterator[Guard]:
    """The guards for a graph's indices and arithmetic. Raises if a constant is too wide."""
    _refuse_wide_constants(flow)
    indices: dict[Any, Guard] = {}  # many layers index by the same positions
    for node in flow.nodes:
        if node.get_output_size() and node.output(0) in flow.varying:
            yield from _arithmetic_guards(node)
        if kind(node) == "Reshape" and node.input_value(1) in flow.data:
            # OpenVINO refuses an impossible shape only once, and then keeps the last good one.
            shapes = (openvino().opset13.shape_of(x).output(0) for x in (node.input_value(0), node))
            yield Guard(partial(_check_reshape, named(node)), [node.input_value(1), *shapes])
        if kind(node) in _AXIS_OPERAND:
            indices |= _index_guard(node)
    yield from indices.values()


def _arithmetic_guards(node: Node) -> Iterator[Guard]:
    result, op, name = node.output(0), kind(node), named(node)
    if type_name(result) not in ("i32", "i64"):
        return
    if op in _DIVIDING:
        yield Guard(partial(_check_divisor, name), [_origin(node.input_value(1))])
    is_scatter = (
        op.startswith("Scatter") and node.get_attributes().get("reduction", "none") != "none"
    )
    if op in _ROUNDING or is_scatter:
        for value in dict.fromkeys(map(_origin, [*operands(node), result])):
            if value.element_type.size >= 4:
                yield Guard(partial(_check_width, name, _FLOAT32_BITS), [value])
    elif type_name(result) == "i32":
        return
    elif op in _WRAPPING:
        yield Guard(partial(_check_formula, name, _WRAPPING[op]), operands(node))
    elif op == "Convert" and node.get_input_element_type(0).is_real():
        yield Guard(partial(_check_width, name, _INT32_BITS), operands(node))
    elif op == "Parameter" and not all(map(_reads_all_bits, readers(result))):
        yield Guard(partial(_check_width, name, _INT32_BITS), [result])


def _reads_all_bits(node: Node) -> bool:
    is_to_float = kind(node) == "Convert" and node.get_output_element_type(0).is_real()
    return is_to_float or kind(node) in ("Result", "ShapeOf")


def _origin(value: Value) -> Value:
    """The earliest value that has the same set of integers."""
    while True:
        node = value.node
        is_widening = (
            kind(node) == "Convert"
            and node.get_input_element_type(0).is_integral()
            and node.get_input_element_type(0).size < value.element_type.size
        )
        if not (is_widening or kind(node) in RESHAPES or kind(node) == "Broadcast"):
            return value
        value = node.input_value(0)


def _index_guard(node: Node) -> dict[Any, Guard]:
    """The guard for an op's indices, under a key that is equal for those that check the same."""
    data, index = operands(node)[:2]
    shape, attributes, position = (
        data.partial_shape,
        node.get_attributes(),
        _AXIS_OPERAND[kind(node)],
    )
    if shape.rank.is_dynamic:
        return {}
    if position is not None:
        axis = _origin(node.input_value(position)).node
        if kind(axis) != "Constant":
            return {}
        dims = [int(axis.data.item())]
    elif "axis" in attributes:
        dims = [attributes["axis"]]
    else:
        first, last = attributes.get("batch_dims", 0), index.partial_shape
        if last.rank.is_dynamic or last[-1].is_dynamic:
            return {}
        dims = [*range(first, first + last[-1].get_length())]
    ops, may_be_negative = openvino().opset13, True
    if len(dims) == 1:
        index = _origin(index)
    if all(shape[dim].is_static for dim in dims):
        key: Any = tuple(shape[dim].get_length() for dim in dims)
        sizes, dims = ops.constant(np.array(key, np.int64)), [*range(len(dims))]
        if len(dims) == 1 and (given := index_kept_from_wrapping(index.node)) is not None:
            past = index.node.input_value(1).node
            if kind(past) == "Constant" and (past.data >= key[0]).all():
                index, may_be_negative = _origin(given), False
    else:
        key, sizes = (data, *dims), ops.shape_of(data)
    check = partial(_check_index, named(node), dims, may_be_negative)
    return {(index, may_be_negative, key): Guard(check, [index, sizes.output(0)])}


def index_kept_from_wrapping(node: Node) -> Value | None:
    """The index in `Select(index < 0, size, index)`, so that an input is checked before the run.

    ctorch's exporter writes that where an index may not count from the end.
    """
    if kind(node) != "Select":
        return None
    condition, _, given = operands(node)
    if kind(condition.node) != "Less" or condition.node.input_value(0) != given:
        return None
    zero = condition.node.input_value(1).node
    return given if kind(zero) == "Constant" and not zero.data.any() else None


def _refuse_wide_constants(flow: Flow) -> None:
    wide: dict[Value, Node] = {}
    for node in flow.nodes:
        op = kind(node)
        if op == "Constant":
            if type_name(node.output(0)) == "i64" and not _fits(node.data, _INT32_BITS):
                wide[node.output(0)] = node
        elif wide and op != "ShapeOf":
            # The bounds of a slice are cut to the size in any case.
            read = operands(node)[:1] if op in ("Slice", "StridedSlice") else operands(node)
            if constant := next((wide[each] for each in read if each in wide), None):
                if op in ("Result", "Assign") or node.output(0) in flow.varying:
                    _check_width(named(constant), _INT32_BITS, constant.data)
                wide |= dict.fromkeys(node.outputs(), constant)


def _fits(array: HostArray, bits: int) -> bool:
    least = -(2**bits) + (bits == _FLOAT32_BITS)  # a float32 of -2**24 may have been rounded
    return not (array.size and (array.min().item() < least or array.max().item() >= 2**bits))


def _check_width(name: str, bits: int, array: HostArray) -> None:
    if not _fits(array, bits):
        raise OverflowError(
            f"{name} has a value beyond 2**{bits}, where OpenVINO's integers are not exact; "
            "subtract an offset first, or compute that part outside the model"
        )


def _check_formula(name: str, formula: Callable[..., Any], *arrays: HostArray) -> None:
    with np.errstate(all="ignore"):
        exact = formula(*(each.astype(np.float64) for each in arrays))
    _check_width(name, _INT32_BITS, np.asarray(exact))


def _check_reshape(name: str, wanted: HostArray, old: HostArray, new: HostArray) -> None:
    is_as_wanted = wanted.size == new.size and ((wanted == new) | np.isin(wanted, (0, -1))).all()
    if not is_as_wanted or old.prod() != new.prod() or (wanted == -1).sum() > 1:
        raise RuntimeError(
            f"inference failed: {name} cannot give shape {wanted.tolist()} to {old.tolist()}"
        )


def _check_divisor(name: str, divisor: HostArray) -> None:
    if not divisor.all():
        raise ZeroDivisionError(f"{name} divides an integer by zero")


def _check_index(
    name: str, dims: list[int], may_be_negative: bool, index: HostArray, shape: HostArray
) -> None:
    if not index.size:
        return
    columns = index.reshape(-1, len(dims)).T
    if index.size <= _FEW:
        extremes = [(min(each), max(each)) for each in columns.tolist()]
    else:
        extremes = [(int(each.min()), int(each.max())) for each in columns]
    for dim, ends in zip(dims, extremes, strict=True):
        size = int(shape[dim])
        for extreme in ends:
            if not (-size if may_be_negative else 0) <= extreme < size:
                raise IndexError(f"index {extreme} is out of range for size {size}, in {name}")
