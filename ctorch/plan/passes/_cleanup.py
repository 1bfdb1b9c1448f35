"""Dropping work that changes nothing."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._ir import Node, Plan


def remove_dead_code(plan: Plan) -> Plan:
    """Drop what no output or update needs. A check has no results, and stays."""
    needed, nodes = plan.kept, []
    for node in reversed(plan.nodes):
        if not node.results or not needed.isdisjoint(node.results):
            needed.update(node.operands)
            nodes.append(node)
    constants = {value: handle for value, handle in plan.constants.items() if value in needed}
    return replace(plan, nodes=tuple(reversed(nodes)), constants=constants)


def merge_duplicates(plan: Plan) -> Plan:
    """Compute each op on the same arguments once."""
    seen: dict[Hashable, Results] = {}

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        if not node.operands:  # shared, a new tensor would have to be copied before each write
            return None
        layouts = tuple(each and each.spec for each in node.results)
        key = node.op, layouts, *map(exactly, arguments)
        if key not in seen:
            seen[key] = builder.copy(node, arguments)
        return seen[key]

    return rewrite(plan, visit)


def exactly(argument: Any) -> Hashable:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(argument, list | tuple):
        return tuple(map(exactly, argument))
    return repr(argument) if isinstance(argument, bool | float) else argument


def simplify(plan: Plan) -> Plan:
    """Drop copies and views that change nothing, and join views that follow each other."""
    return rewrite(plan, _simplified)


def _simplified(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
    if node.name not in ("clone", "contiguous", "cast", "permute", "view", "expand", "slice"):
        return None
    source, *attributes = arguments
    earlier = builder.producers.get(source)
    if earlier is not None and earlier.name == node.name in ("permute", "view"):
        source, inner = earlier.arguments
        if node.name == "permute":
            attributes = [tuple(inner[dim] for dim in attributes[0])]
    if node.name == "permute":
        is_identity = attributes[0] == tuple(sorted(attributes[0]))
    elif node.is_view:
        is_identity = source.shape == node.result.shape
    else:
        is_identity = source.spec == node.result.spec
    if is_identity:
        return [source]
    if node.name == "contiguous" and (filling := _filling(builder, source)) is not None:
        return builder.emit("full", source.shape, filling["value"], source.dtype, source.device)
    return None if source is arguments[0] else builder.emit(node.op, source, *attributes)


def _filling(builder: Builder, value: Any) -> Node | None:
    """The `full` that `value` is, or is a view of."""
    node = builder.producers.get(value)
    while node is not None and node.is_view:
        node = builder.producers.get(node.arguments[0])
    return node if node is not None and node.name == "full" else None
