"""Fused groups for a device whose plugin has a `Fuser`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ctorch.dispatch import Handle, Kernel, Plugin, registry
from ctorch.dispatch.fusion import Fuser, Reduced
from ctorch.plan import passes
from ctorch.plan._ir import Node, Plan
from ctorch.plan._program import devices_of


def fuser_for(plan: Plan) -> Fuser | None:
    """The fuser of the plan's device, if it has one. A plan that spans devices gets none."""
    devices = devices_of(plan)
    plugins = registry.plugins_for(devices.pop().type) if len(devices) == 1 else []
    return next((each.fuser for each in plugins if each.fuser), None)


def fused(
    plan: Plan, kernels_of: Callable[[Node], Sequence[tuple[Plugin, Kernel]]], fuser: Fuser
) -> Plan:
    """Group the nodes whose first kernels `fuser` replaces. A node that is alone keeps its own."""

    def is_replaced(node: Node) -> bool:
        return any(fuser.replaces(kernel) for _, kernel in kernels_of(node)[:1])

    plan = passes.fuse(
        plan,
        lambda node: is_replaced(node) and passes.is_expressible(node, fuser.target),
        lambda node: node.name in fuser.reductions and is_replaced(node),
    )
    nodes = [
        node.body.nodes[0] if node.body and len(node.body.nodes) == 1 else node
        for node in plan.nodes
    ]
    return replace(plan, nodes=tuple(nodes))


def group_kernel(body: Plan, fuser: Fuser) -> Callable[..., Handle]:
    """The function from the handles of a group's operands to that of its result."""
    last = body.nodes[-1]
    nodes, output, reduced = body.nodes, last.result, None
    if last.name in fuser.reductions:
        nodes, output = nodes[:-1], last["input"]
        reduced = Reduced(last.name, output.shape, last["dims"])
    derivation = passes.express(nodes, body.inputs, [output], fuser.target)
    return fuser.kernel(derivation, last.result.spec, reduced)
