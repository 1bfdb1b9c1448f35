"""Keeping images channels-last from one convolution to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ctorch.dispatch import Spec
from ctorch.frontend.core.memory_formats import CHANNELS_LAST_ORDER
from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._ir import Node, Plan, Value, map_values, values_in
from ctorch.plan.passes._tidying import tidy


def use_channels_last(
    plan: Plan,
    wants: Callable[[Node], bool],
    follows: Callable[[Node], bool],
    *,
    weights: bool = True,
) -> Plan:
    """Make the rank-4 operands and results of the nodes that `wants` channels-last.

    Pointwise nodes, and those that `follows` is true for, keep that layout if an operand has it.
    A value is converted once, so a weight that three convolutions read is packed once a run.
    Without `weights`, filters and their gradients stay as they are.
    """

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        def packed(value: Value) -> Value:
            is_due = len(value.shape) == 4 and not _is_channels_last(value)
            if not weights and "weight" in node.op.operands:
                is_due &= value is not arguments[node.op.operands.index("weight")]
            return builder.dense(value, CHANNELS_LAST_ORDER) if is_due else value

        if node.is_view or node.op.mutated:
            return None
        if not wants(node):
            images = [each for each in values_in(arguments) if _is_channels_last(each)]
            if all(each.is_contiguous for each in images):
                return None
            if not (node.is_pointwise or node.name in ("cast", "clone") or follows(node)):
                return None
        if wants(node) or follows(node):
            arguments = map_values(packed, arguments)
        if not weights and node.name == "conv2d_backward_weight":
            return builder.emit(node.op, *arguments)
        return builder.add(Node(node.op, arguments, map_values(_channels_last, node.results)))

    return tidy(rewrite(plan, visit))


def _is_channels_last(value: Value) -> bool:
    return len(value.shape) == 4 and value.spec == _channels_last(value).spec


def _channels_last(value: Value) -> Value:
    order = CHANNELS_LAST_ORDER if len(value.shape) == 4 else value.order
    return Value(Spec.dense(value.shape, value.dtype, order), value.device)
