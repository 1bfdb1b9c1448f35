"""Making plans, and making one plan from another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from ctorch.dispatch import OPS, Handle, Op, Spec, device
from ctorch.dispatch.registry import key_for
from ctorch.dispatch.spec import inverse_permutation, view_strides
from ctorch.plan._ir import WRITE, Node, Plan, Value, map_values, twin, values_in

Results: TypeAlias = Sequence[Value | None]


class Builder:
    """Collects nodes and constants, and runs the shape rules."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[Value, Handle] = {}
        self.producers: dict[Value, Node] = {}

    def add(self, node: Node) -> Results:
        """Append a finished node."""
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(values_in(node.results), node))
        return node.results

    def emit(self, op: Op | str, *arguments: Any) -> Results:
        """Append `op`, with the results that its shape rule gives."""
        op = OPS[op] if isinstance(op, str) else op
        if op.name == "view":
            source, shape = arguments
            if view_strides(source.shape, source.spec.strides, shape) is None:
                arguments = self.call("contiguous", source), shape
        if op.mutated:
            results = map(twin, Node(op, arguments, ()).targets)
            return self.add(Node(op, arguments, tuple(results)))
        inferred = op.infer(*map_values(lambda value: value.spec, arguments))
        specs = (inferred,) if isinstance(inferred, Spec) else inferred or ()
        where = _device_of_results(arguments)
        return self.add(Node(op, arguments, tuple(spec and Value(spec, where) for spec in specs)))

    def call(self, op: Op | str, *arguments: Any) -> Value:
        """`emit` for an op with one result."""
        return next(values_in(self.emit(op, *arguments)))

    def copy(self, node: Node, arguments: tuple[Any, ...]) -> Results:
        """Append a node of another plan, on other arguments."""
        pairs = zip(node.operands, values_in(arguments), strict=True)
        if all(old.spec == new.spec for old, new in pairs):
            results = map_values(twin, node.results)
            return self.add(Node(node.op, arguments, results))
        if node.op is WRITE:  # its steps are views of one layout
            arguments = self.laid_out(arguments[0], node.arguments[0]), *arguments[1:]
        return self.emit(node.op, *arguments)

    def laid_out(self, value: Value, model: Value) -> Value:
        """`value` if it has the strides of `model`, or else a dense copy in that one's order."""
        return value if value.spec.strides == model.spec.strides else self.dense(value, model.order)

    def dense(self, value: Value, order: tuple[int, ...]) -> Value:
        """`value` without gaps, and with its dimensions in `order` from the outermost."""
        if order == tuple(sorted(order)):
            return value if value.is_contiguous else self.call("contiguous", value)
        packed = self.dense(self.call("permute", value, order), tuple(sorted(order)))
        return self.call("permute", packed, inverse_permutation(order))

    def include(
        self, plan: Plan, inputs: Iterable[Value], visit: Visit | None = None
    ) -> dict[Value, Value]:
        """Append the nodes of `plan` on `inputs`. Returns what each of its values has become."""
        new = dict(zip(plan.inputs, inputs, strict=True))
        new.update({value: value for value in plan.constants})
        self.constants.update(plan.constants)
        for node in plan.nodes:
            arguments = map_values(new.__getitem__, node.arguments)
            results = visit(self, node, arguments) if visit else None
            if results is None:
                results = self.copy(node, arguments)
            for old, result in zip(node.results, results, strict=True):
                if old is not None and result is not None:
                    new[old] = result
        return new


# Sees a node and its arguments in the new plan. Returns results in its place, or None to keep it.
Visit: TypeAlias = Callable[[Builder, Node, tuple[Any, ...]], Results | None]


def rewrite(plan: Plan, visit: Visit) -> Plan:
    """A copy of `plan`, whose nodes `visit` may replace. The outputs keep their layouts."""
    builder = Builder()
    new = builder.include(plan, plan.inputs, visit)
    outputs = tuple(builder.laid_out(new[each], each) for each in plan.outputs)
    updates = {state: new[value] for state, value in plan.updates.items()}
    return Plan(plan.inputs, tuple(builder.nodes), outputs, updates, builder.constants)


def _device_of_results(arguments: tuple[Any, ...]) -> device:
    for source, argument in pairwise(arguments):
        # Before the device, a transfer has its source, and an op with no operands its dtype.
        if isinstance(argument, device):
            return key_for(argument, getattr(source, "dtype", source)).device
    return next(values_in(arguments)).device
