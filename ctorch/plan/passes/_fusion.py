"""Grouping nodes that one loop can compute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._ir import FUSED, Node, Plan, Value, values_in

_MOST_INPUTS = 12  # each takes a register, and a stream of the prefetcher
_MOST_NODES = 96


def fuse(
    plan: Plan,
    is_pointwise: Callable[[Node], bool],
    is_reduction: Callable[[Node], bool] = lambda node: False,
) -> Plan:
    """Put each node that either test passes into a `fused` node, alone if need be.

    A pointwise node joins a group that is its only consumer and loops over its shape. A reduction
    loops over its first operand's shape, and is the last node of its group.
    """
    users, kept = plan.users(), plan.kept
    last_of: dict[Node, Node] = {}
    groups: dict[Node, list[Node]] = {}
    for node in reversed(plan.nodes):
        pointwise = is_pointwise(node)
        if not (pointwise or is_reduction(node)):
            continue
        last = node
        consumers = {last_of.get(user) for user in users[node.result]}
        if pointwise and node.result not in kept and len(consumers) == 1:
            consumer = consumers.pop()
            if consumer is not None and _has_room([node, *groups[consumer]]):
                looped = consumer.result if is_pointwise(consumer) else consumer.operands[0]
                last = consumer if looped.shape == node.result.shape else node
        last_of[node] = last
        groups.setdefault(last, []).insert(0, node)
    nodes = [
        make_group(groups[node], list(values_in(node.results))) if node in groups else node
        for node in plan.nodes
        if last_of.get(node, node) is node
    ]
    return replace(plan, nodes=tuple(nodes))


def recompute(plan: Plan, is_cheap: Callable[[Node], bool]) -> Plan:
    """Copy a cheap group into each group that reads it, so that its result is never stored.

    It must have one operand of its own size, which later nodes keep in memory anyway. That is the
    case for the scaling between a normalisation and an activation whose gradient reads its input.
    """
    users, kept = plan.users(), plan.kept
    positions = {node: position for position, node in enumerate(plan.nodes)}
    replaced: dict[Node, Node | None] = {}
    for node in plan.nodes:
        if node.body is None or node in replaced or node.result in kept or not is_cheap(node):
            continue
        readers, shape = users[node.result], node.result.shape
        large = [each for each in node.operands if each.nbytes >= node.result.nbytes]
        if len(large) != 1 or large[0].spec != node.result.spec or not readers:
            continue
        if positions[users[large[0]][-1]] <= positions[readers[-1]]:
            continue
        bodies = [(replaced.get(each) or each).body for each in readers]
        merged = [[*node.body.nodes, *body.nodes] for body in bodies if body is not None]
        loops_alike = all(nodes[len(node.body.nodes)].result.shape == shape for nodes in merged)
        if len(merged) == len(readers) and loops_alike and all(map(_has_room, merged)):
            replaced[node] = None
            for reader, nodes in zip(readers, merged, strict=True):
                replaced[reader] = make_group(nodes, [reader.result])
    return _with_replacements(plan, replaced)


def attach_epilogues(plan: Plan, takes: Callable[[Node, Node], bool]) -> Plan:
    """Move a node with one result to the front of the fused group that is the first to read it.

    `takes(node, group)` says if a kernel can do both. If others read the result too, it becomes a
    further result of the group.
    """
    users, kept, producers = plan.users(), plan.kept, plan.producers()
    replaced: dict[Node, Node | None] = {}
    for group in plan.nodes:
        if group.body is None:
            continue
        for value in reversed(group.operands):
            head = producers.get(value)
            if head is None or head.body or list(values_in(head.results)) != [value]:
                continue
            if (
                users[value][0] is group
                and value.shape == group.result.shape
                and takes(head, group)
            ):
                is_shared = len(users[value]) > 1 or value in kept
                results = [*values_in(group.results), *[value] * is_shared]
                replaced[head], replaced[group] = (
                    None,
                    make_group([head, *group.body.nodes], results),
                )
                break
    return _with_replacements(plan, replaced)


def split_gradients(plan: Plan) -> Plan:
    """Give the input's gradient in `linear_backward` a node of its own, to take an epilogue."""

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        if node.name != "linear_backward" or not (node["needs"][0] and any(node["needs"][1:])):
            return None
        *operands, needs = arguments
        grad_input = builder.call(node.op, *operands, (True, False, False))
        return grad_input, *builder.emit(node.op, *operands, (False, *needs[1:]))[1:]

    return rewrite(plan, visit)


def unfuse(plan: Plan) -> Plan:
    """Put the nodes of each group back in its place."""

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        if node.body is None:
            return None
        new = builder.include(node.body, arguments[0])
        return [new[each] for each in node.body.outputs]

    return rewrite(plan, visit)


def _with_replacements(plan: Plan, replaced: dict[Node, Node | None]) -> Plan:
    nodes = (replaced.get(node, node) for node in plan.nodes)
    return replace(plan, nodes=tuple(filter(None, nodes)))


def _inputs(nodes: Sequence[Node]) -> list[Value]:
    made = {result for node in nodes for result in node.results}
    return list(dict.fromkeys(each for node in nodes for each in node.operands if each not in made))


def _has_room(nodes: Sequence[Node]) -> bool:
    return len(nodes) <= _MOST_NODES and len(_inputs(nodes)) <= _MOST_INPUTS


def make_group(nodes: Sequence[Node], results: Sequence[Value]) -> Node:
    """The `fused` node that runs `nodes`, which are in order, and gives `results`."""
    inputs = _inputs(nodes)
    return Node(FUSED, (inputs, Plan(tuple(inputs), tuple(nodes), tuple(results))), tuple(results))
