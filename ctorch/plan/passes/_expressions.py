"""A plan's pointwise nodes as scalar expressions, for plan compilers that generate code."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch.dispatch.expression import (
    COPIES,
    NUMBER_TYPES,
    Derivation,
    ExpressionBuilder,
    Target,
    is_small_power,
)
from ctorch.plan._ir import Node, Value, map_values


def is_expressible(node: Node, target: Target) -> bool:
    """Whether `target` can render `node` as part of an expression."""
    if node.name == "full":
        return target.converts(node.result.dtype, node.result.dtype)
    if not (node.is_pointwise or node.name in COPIES or node.name in target.operations):
        return False
    signature = list(map_values(lambda value: value.dtype, node.arguments))
    if not is_small_power(node.op, signature):
        for position, operand in enumerate(signature[: len(node.op.operands)]):
            if type(operand) in NUMBER_TYPES:
                signature[position] = type(operand)
    return target.derive(node.op, *signature) is not None


def express(
    nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value], target: Target
) -> Derivation:
    """The one expression of `nodes`. It takes `inputs`, and then the nodes' numbers."""
    builder = ExpressionBuilder(target)
    scalars = {value: builder.input(value.dtype) for value in inputs}
    for node in nodes:
        arguments = map_values(scalars.__getitem__, node.arguments)
        scalars[node.result] = builder.call(node.op, arguments, node.result.dtype)
    expression = builder.finish([scalars[each] for each in outputs])
    return Derivation(expression, tuple(builder.numbers.values()))
