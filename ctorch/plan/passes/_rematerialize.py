"""Computing an activation a second time, rather than keeping it until the backward pass."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._ir import Node, Plan, Value, map_values

_FEWEST_BYTES = 1 << 20
_SHORTEST_WAIT = 8  # nodes


def shorten_lifetimes(plan: Plan) -> Plan:
    """Run a fused group again just before the readers that its result would long wait for.

    It must have one operand of its own size, which is kept until then anyway. The copies share
    their bodies, so `unfuse` the plan before any pass that regroups it.
    """
    users, kept = plan.users(), plan.kept
    positions = {node: position for position, node in enumerate(plan.nodes)}
    late: dict[tuple[Node, Value], Node] = {}  # by reader and operand, the group to repeat
    for group in plan.nodes:
        if group.body is None or group.result in kept or group.result.nbytes < _FEWEST_BYTES:
            continue
        large = [each for each in group.operands if each.nbytes >= group.result.nbytes]
        moments = [positions[each] for each in users[group.result]]
        wait, resumed = max(((b - a, b) for a, b in pairwise(moments)), default=(0, 0))
        if len(large) == 1 and wait >= _SHORTEST_WAIT and positions[users[large[0]][-1]] >= resumed:
            late |= {(plan.nodes[at], group.result): group for at in moments if at >= resumed}

    first_arguments: dict[Node, tuple[Any, ...]] = {}
    repeats: dict[Node, Any] = {}

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results:
        olds = iter(node.operands)

        def repeated(new: Value) -> Value:
            group = late.get((node, next(olds)))
            if group is not None and group not in repeats:
                (repeats[group],) = builder.copy(group, first_arguments[group])
            return new if group is None else repeats[group]

        first_arguments[node] = map_values(repeated, arguments)
        return builder.copy(node, first_arguments[node])

    return rewrite(plan, visit)
