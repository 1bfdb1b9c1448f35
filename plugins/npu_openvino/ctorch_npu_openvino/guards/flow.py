"""How values flow through an OpenVINO graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

Node: TypeAlias = Any
Value: TypeAlias = Any  # an output of a node

# These keep the elements of their first operand, and their order.
RESHAPES = frozenset({"Identity", "Reshape", "Squeeze", "Unsqueeze"})
# These spread a NaN over many elements, and make one out of infinities.
MIXING = frozenset({
    *("Convolution", "ConvolutionBackpropData", "GroupConvolution", "Einsum", "MatMul", "MVN"),
    *("GroupConvolutionBackpropData", "GroupNormalization", "GRUSequence", "LSTMSequence"),
})  # fmt: skip
# These run graphs of their own, their bodies.
NESTING = frozenset({"If", "Loop", "TensorIterator"})
_SOURCES = frozenset({"Parameter", "ReadValue", "RandomUniform"})


class Guard(NamedTuple):
    """`check` takes the contents of `values` as arrays, and raises if the result would be wrong."""

    check: Callable[..., None]
    values: Sequence[Value]


class Flow:
    """A model's nodes in order, and which values are neither constants nor mere sizes.

    `data` depends on the contents of inputs or state. `varying` also counts ranges as sources.
    The inputs among `sizes` count for neither.
    """

    def __init__(self, model: Any, sizes: Collection[Value] = ()) -> None:
        self._sizes = sizes
        self.nodes: list[Node] = model.get_ordered_ops()
        self.data = self._downstream_of(_SOURCES)
        self.varying = self._downstream_of(_SOURCES | {"Range"})

    def _downstream_of(self, sources: frozenset[str]) -> set[Value]:
        found: set[Value] = set()
        for node in self.nodes:
            op = kind(node)
            is_source = op in sources and node.output(0) not in self._sizes
            if is_source or (op != "ShapeOf" and not found.isdisjoint(operands(node))):
                found.update(node.outputs())
        return found


def kind(node: Node) -> str:
    return node.get_type_name()


def operands(node: Node) -> list[Value]:
    return node.input_values()


def readers(value: Value) -> list[Node]:
    return [target.get_node() for target in value.get_target_inputs()]


def type_name(value: Value) -> str:
    return value.element_type.get_type_name()


def named(node: Node) -> str:
    """The words for a node in a message."""
    role = {"Parameter": "input", "Constant": "weight"}.get(kind(node), f"{kind(node)} node")
    return f"{role} {node.friendly_name!r}"
