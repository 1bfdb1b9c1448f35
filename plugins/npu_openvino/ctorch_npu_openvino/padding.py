"""Finding where the real entries of an output lie, once the inputs are padded.

The model is reshaped for the inputs as they are and as they are padded, and the two graphs are
walked side by side. Nothing is run on data, so whether the padding's *value* is neutral in a sum,
a softmax or a convolution stays the caller's claim.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, Shape
from ctorch.dispatch.inference import Places
from ctorch_npu_openvino.guards.flow import (
    NESTING,
    RESHAPES,
    Flow,
    Node,
    Value,
    kind,
    named,
    operands,
)
from ctorch_npu_openvino.guards.integers import index_kept_from_wrapping
from ctorch_npu_openvino.library import openvino
from ctorch_npu_openvino.ports import contents

_RECURRENT = frozenset({"GRUSequence", "LSTMSequence", "RNNSequence"})
# These slide a window from the start, so they may change a padded size.
_WINDOWED = frozenset({
    *("AvgPool", "Convolution", "ConvolutionBackpropData", "GroupConvolution", "MaxPool"),
    *("DepthToSpace", "GroupConvolutionBackpropData", "SpaceToDepth"),
})  # fmt: skip
# These take the real entries wherever they lie, as do the ops on single elements.
_UNORDERED = frozenset({
    *("Broadcast", "Einsum", "LogSoftmax", "MatMul", "MVN", "ReduceL1", "ReduceL2", "ReduceMax"),
    *("ReduceLogicalAnd", "ReduceLogicalOr", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
    *("BatchNormInference", "Clamp", "Convert", "ConvertLike", "Elu", "Gelu", "PRelu", "Softmax"),
})  # fmt: skip
# These depend on the length of some dimensions, which the operand at this position lists.
_AXES_OPERAND = {"DFT": 1, "IDFT": 1, "MVN": 1, "RDFT": 1, "ReduceMean": 1, "Reverse": 1, "Roll": 2}
# These depend on the length of every dimension from this one on.
_FIRST_AXIS = {
    "AdaptiveAvgPool": 2,
    "AdaptiveMaxPool": 2,
    "GroupNormalization": 1,
    "Interpolate": 2,
}


class _Changed(Exception):
    """Padding changes the real entries of a node's result. The message says how."""


def real_entries(exact: Any, padded: Any) -> list[Places]:
    """The places of each output of the model `exact` in that of `padded`, its reshaped clone.

    Raises `ValueError` if no padding value could leave the outputs and the state as they were.
    """
    walk = _Walk(exact, padded)
    for node in (*exact.get_results(), *exact.get_sinks()):
        if reason := walk.spoilt.get(node.input_value(0)):
            raise ValueError(
                f"padding would change the result, because {reason}. Add a bucket for these very "
                "shapes, or give the model the true length or a mask as an input"
            )
    return [walk.places(node.input_value(0)) for node in exact.get_results()]


class _Walk:
    """Follows the real entries through the values of `exact`. `spoilt` has why some have none."""

    def __init__(self, exact: Any, padded: Any) -> None:
        flow = Flow(exact)
        self.spoilt: dict[Value, str] = {}
        self._data = flow.data
        self._twins: dict[Value, Value] = {}
        self._places: dict[Value, Places] = {}
        self._sizes: set[Value] = set()  # which are computed from shapes, and not from data
        self._computed: dict[Value, HostArray] = {}
        for node, twin in zip(flow.nodes, padded.get_ordered_ops(), strict=True):
            self._twins.update(zip(node.outputs(), twin.outputs(), strict=True))
            read = operands(node)
            if kind(node) in ("Result", "Assign") and read[0] in self._sizes:
                try:
                    self._check_same(read[0])
                except _Changed:
                    self.spoilt[read[0]] = "a result is computed from a padded size"
            elif node.output(0) not in flow.data:
                if kind(node) == "ShapeOf" or not self._sizes.isdisjoint(read):
                    self._sizes.update(node.outputs())
            elif reason := next(filter(None, map(self.spoilt.get, read)), None):
                self.spoilt |= dict.fromkeys(node.outputs(), reason)
            elif any(x in self._places or x in self._sizes for x in read) or not read:
                self._follow(node)

    def places(self, value: Value) -> Places:
        """Where the real entries of a value lie."""
        return self._places.get(value) or [np.arange(size) for size in self._shapes(value)[0]]

    def _follow(self, node: Node) -> None:
        rule = _RULES.get(kind(node), _Walk._carry)
        for value in node.outputs():
            try:
                places, (exact, padded) = rule(self, node, value), self._shapes(value)
                if any(x.max(initial=-1) >= size for x, size in zip(places, padded, strict=True)):
                    raise _Changed("has no room for them")
                if exact != padded or not all(map(_is_leading, places)):
                    self._places[value] = places
            except _Changed as error:
                self.spoilt[value] = f"the {named(node)} {error}"

    def _shapes(self, value: Value) -> tuple[Shape, Shape]:
        exact, padded = (each.partial_shape for each in (value, self._twins[value]))
        if exact.is_dynamic or padded.is_dynamic or len(exact) != len(padded):
            raise _Changed("has a shape that depends on the data")
        return tuple(exact.to_shape()), tuple(padded.to_shape())

    def _numbers(self, value: Value) -> tuple[HostArray, HostArray]:
        """The contents of a value that depends on no data, without padding and with it."""
        if value in self._data:
            raise _Changed("takes its positions from the data")
        return self._evaluated(value), self._evaluated(self._twins[value])

    def _evaluated(self, value: Value) -> HostArray:
        node, module = value.node, openvino()
        if kind(node) == "Constant":
            return contents(node)
        if kind(node) == "ShapeOf":
            shape = node.input_value(0).partial_shape
            if shape.is_dynamic:
                raise _Changed("reads a size that depends on the data")
            return np.array(list(shape.to_shape()), value.element_type.to_dtype())
        if value not in self._computed:
            given = [module.Tensor(np.array(self._evaluated(each))) for each in operands(node)]
            made = [module.Tensor(each.element_type, [0]) for each in node.outputs()]
            if not node.evaluate(made, given):
                raise _Changed("reads a value that is computed from a padded size")
            self._computed[value] = contents(made[value.get_index()]).copy()
        return self._computed[value]

    def _check_same(self, value: Value) -> None:
        """Refuse an operand made from sizes, unless its real entries ignore the padding."""
        if value in self._sizes:
            exact, padded = self._numbers(value)
            if not np.array_equal(exact, padded[tuple(map(slice, exact.shape))]):
                raise _Changed("computes with a padded size")

    def _reshape(self, node: Node, value: Value) -> Places:
        source = node.input_value(0)
        (exact, padded), old = self._shapes(value), self._shapes(source)[1]
        if source not in self._places or not all(exact):
            return _leading(exact)
        flat = np.ravel_multi_index(np.ix_(*self.places(source)), old).reshape(exact)
        lines = [np.moveaxis(flat, dim, -1)[(0,) * (len(exact) - 1)] for dim in range(len(exact))]
        places = [np.unravel_index(line, padded)[dim] for dim, line in enumerate(lines)]
        if not np.array_equal(np.ravel_multi_index(np.ix_(*places), padded), flat):
            raise _Changed("mixes the padding in among the real entries")
        return places

    def _transpose(self, node: Node, value: Value) -> Places:
        places, order = self.places(node.input_value(0)), self._numbers(node.input_value(1))[0]
        return [places[dim] for dim in order] if order.size else places[::-1]

    def _gather(self, node: Node, value: Value) -> Places:
        source, index, axis = operands(node)
        if node.get_attributes()["batch_dims"]:
            return self._carry(node, value)
        self._check_same(source)
        places = self.places(source)
        dim = self._numbers(axis)[0].item() % len(places)
        if index in self._data:
            if not _is_leading(places[dim]):
                raise _Changed("indexes entries that the padding has moved")
            self._check_from_the_front(node, [dim])
            return [*places[:dim], *self.places(index), *places[dim + 1 :]]
        sizes = (shape[dim] for shape in self._shapes(source))
        exact, padded = map(np.mod, self._numbers(index), sizes)
        return [*places[:dim], *_found(places[dim][exact], padded), *places[dim + 1 :]]

    def _slice(self, node: Node, value: Value) -> Places:
        source, *settings = operands(node)
        places, shapes = [*self.places(source)], self._shapes(source)
        starts, stops, steps, *axes = (np.stack(self._numbers(each), 1) for each in settings)
        for at, dim in enumerate(axes[0][:, 0] if axes else range(len(starts))):
            parts = map(slice, starts[at], stops[at], steps[at])
            exact, padded = (np.arange(x[dim])[part] for x, part in zip(shapes, parts, strict=True))
            (places[dim],) = _found(places[dim][exact], padded)
        return places

    def _split(self, node: Node, value: Value) -> Places:
        places = [*self.places(node.input_value(0))]
        dim = self._numbers(node.input_value(1))[0].item()
        parts = node.outputs()[: value.get_index() + 1]
        sizes = np.array([[shape[dim] for shape in self._shapes(each)] for each in parts])
        exact, padded = map(np.arange, sizes[:-1].sum(0), sizes.sum(0))
        (places[dim],) = _found(places[dim][exact], padded)
        return places

    def _concat(self, node: Node, value: Value) -> Places:
        parts, dim = operands(node), node.get_attributes()["axis"]
        for each in parts:
            self._check_same(each)
        columns = list(zip(*map(self.places, parts), strict=True))
        starts = accumulate((self._shapes(each)[1][dim] for each in parts), initial=0)
        columns[dim] = (np.concatenate(list(map(np.add, columns[dim], starts))),)
        return list(map(_agreed, columns))

    def _pad(self, node: Node, value: Value) -> Places:
        source, before, after = operands(node)[:3]
        self._check_same(before)
        places, (exact, padded) = [*self.places(source)], self._shapes(source)
        is_filled = node.get_attributes()["pad_mode"].lower() == "constant"
        ends = zip(self._numbers(before)[0], *self._numbers(after), strict=True)
        for dim, (first, last, padded_last) in enumerate(ends):
            if exact[dim] != padded[dim] and (first or last or padded_last):
                if not is_filled or first < 0 or not 0 <= last <= padded_last:
                    raise _Changed("reads the end of a padded dimension")
                places[dim] = np.r_[:first, first + places[dim], first + padded[dim] + np.r_[:last]]
            elif first or last:
                places[dim] = np.arange(exact[dim] + first + last)
        return places

    def _carry(self, node: Node, value: Value) -> Places:
        """For any other op, a dimension of the result is the operands' that has the same sizes."""
        op, read = kind(node), operands(node)
        exact, padded = self._shapes(value)
        if op == "Parameter" or self._is_only_a_guard(node):
            return self.places(read[2]) if read else _leading(exact)
        self._check_lengths_unused(node, value)
        if op in ("Broadcast", "Interpolate", "Tile", "TopK", "ConvolutionBackpropData"):
            read = read[:1]  # the others give the result's shape
        elif op in _RECURRENT:
            read = [each for each in read if each.element_type.is_real()]
        found: dict[tuple[int, int], list[HostArray]] = {}
        for each in read:
            self._check_same(each)
            for line, size, room in zip(self.places(each), *self._shapes(each), strict=True):
                if size != room or not _is_leading(line):
                    found.setdefault((size, room), []).append(line)
        known = {sizes: _agreed(places) for sizes, places in found.items()}
        is_elementwise = "auto_broadcast" in node.get_attributes() or (
            len(read) == 1 and not node.get_attributes()
        )
        if not (is_elementwise or op in _UNORDERED or all(map(_is_leading, known.values()))):
            raise _Changed("reads entries that the padding has moved")
        places = []
        for sizes in zip(exact, padded, strict=True):
            if sizes[0] != sizes[1] and sizes not in known and op not in _WINDOWED | {"Broadcast"}:
                raise _Changed("makes a size of its own from a padded one")
            places.append(known.get(sizes, np.arange(sizes[0])))
        return places

    def _is_only_a_guard(self, node: Node) -> bool:
        """Whether this is the exporter's `Select(index < 0, size, index)`, which only fails."""
        return index_kept_from_wrapping(node) is not None and node.input_value(1) in self._sizes

    def _check_lengths_unused(self, node: Node, value: Value) -> None:
        op, attributes = kind(node), node.get_attributes()
        exact, padded = self._shapes(node.input_value(0))
        dims: Any = ()
        if op in _AXES_OPERAND:
            dims = self._numbers(node.input_value(_AXES_OPERAND[op]))[0].ravel()
        elif op in _FIRST_AXIS:
            by_factor = attributes.get("shape_calculation_mode", "").lower() == "scales"
            is_local = by_factor and attributes["mode"].lower() == "nearest"
            dims = () if is_local else range(_FIRST_AXIS[op], len(exact))
        elif op in _RECURRENT and (value.get_index() or attributes["direction"] != "forward"):
            dims = [1]
        elif op in NESTING or op in ("ReverseSequence", "StridedSlice"):
            dims = range(len(exact))
        elif op.startswith(("Gather", "Scatter")):
            self._check_from_the_front(node, self._indexed_dims(node))
        elif op in _WINDOWED and not self._may_hold_padding_value(node.input_value(0)):
            spreads = "Backprop" in op  # then every entry reaches back to earlier ones
            ends = enumerate(attributes.get("pads_end", ()), 2)
            if any(exact[dim] != padded[dim] for dim, end in ends if end or spreads):
                raise _Changed("reads past the real entries, where earlier layers left results")
        if any(exact[dim] != padded[dim] for dim in dims):
            raise _Changed("depends on the length of a padded dimension")

    def _may_hold_padding_value(self, value: Value) -> bool:
        """Whether the padded entries are as the caller gave them, or the model has masked them."""
        while kind(value.node) in RESHAPES | {"Convert", "Transpose"}:
            value = value.node.input_value(0)
        op = kind(value.node)
        if op == "Multiply":
            return any(map(self._may_hold_padding_value, self._data & {*operands(value.node)}))
        return op in ("Parameter", "Select") or value.element_type.is_integral()

    def _indexed_dims(self, node: Node) -> Sequence[int]:
        if "ND" in kind(node):
            first = node.get_attributes().get("batch_dims", 0)
            return range(first, first + self._shapes(node.input_value(1))[0][-1])
        if kind(node) == "GatherElements":
            return [node.get_attributes()["axis"]]
        return [self._numbers(operands(node)[-1])[0].item()]

    def _check_from_the_front(self, node: Node, dims: Sequence[int]) -> None:
        """Refuse an index into a padded dimension that may be negative."""
        (exact, padded), index = self._shapes(node.input_value(0)), node.input_value(1)
        if any(exact[dim] != padded[dim] for dim in dims) and self._may_be_negative(index):
            raise _Changed(
                "takes an index that may count from the end of a padded dimension, as gather() "
                "and index_select() never do"
            )

    def _may_be_negative(self, index: Value) -> bool:
        if index not in self._data:
            return bool((self._numbers(index)[0] < 0).any())
        node, op = index.node, kind(index.node)
        if op in RESHAPES or op in ("Broadcast", "Concat", "Convert"):
            return any(map(self._may_be_negative, operands(node)[: None if op == "Concat" else 1]))
        return op != "TopK" and index_kept_from_wrapping(node) is None


_RULES: dict[str, Callable[..., Places]] = {
    **dict.fromkeys(RESHAPES, _Walk._reshape),
    "Concat": _Walk._concat,
    "Gather": _Walk._gather,
    "Pad": _Walk._pad,
    "Slice": _Walk._slice,
    "Split": _Walk._split,
    "Transpose": _Walk._transpose,
    "VariadicSplit": _Walk._split,
}


def _leading(shape: Shape) -> Places:
    return [np.arange(size) for size in shape]


def _is_leading(places: HostArray) -> bool:
    return bool((places == np.arange(len(places))).all())


def _agreed(candidates: Sequence[HostArray]) -> HostArray:
    if not all(np.array_equal(candidates[0], each) for each in candidates[1:]):
        raise _Changed("joins values whose padding lies in different places")
    return candidates[0]


def _found(wanted: HostArray, picked: HostArray) -> Places:
    """Where the positions `wanted` are among those that the padded graph has `picked`."""
    if np.array_equal(wanted, picked[tuple(map(slice, wanted.shape))]):
        return _leading(wanted.shape)
    if wanted.ndim == 1 and np.isin(wanted, picked).all():
        order = np.argsort(picked, kind="stable")
        return [order[np.searchsorted(picked, wanted, sorter=order)]]
    raise _Changed("counts from the end of a padded dimension, and so picks other entries")
