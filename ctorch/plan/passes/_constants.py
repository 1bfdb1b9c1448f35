"""Computing once whatever depends on no input."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import Handle
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import uncaptured
from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._eager import key_of, run_node
from ctorch.plan._ir import WRITE, Node, Plan, Value, map_values, twin, values_in

_LARGEST_BYTES = 16 << 20  # a constant keeps its memory between runs


def fold_constants(plan: Plan) -> Plan:
    """Replace each node whose operands are all constant by its results."""
    # Views and fillings cost less than a constant would, so they are computed only for a fold.
    deferred: set[Value] = set()

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        operands, results = list(values_in(arguments)), list(values_in(node.results))
        if not all(each in builder.constants or each in deferred for each in operands):
            return None
        if node.is_view or node.name in ("full", "empty"):
            copied = builder.copy(node, arguments)
            deferred.update(values_in(copied))
            return copied
        if not (isinstance(node.op, Operation) or node.op is WRITE):  # a plan compiler's own op
            return None
        if not all(each.is_dense and each.nbytes <= _LARGEST_BYTES for each in results):
            return None
        inputs = [_evaluated(builder, each) for each in operands]
        for target in node.targets:
            position = node.operands.index(target)
            with uncaptured():
                inputs[position] = handles.wrap(inputs[position], key_of(target)).clone()._handle
        folded = map_values(twin, node.results)
        for value, handle in zip(folded, run_node(node, inputs), strict=True):
            if value is not None:
                builder.constants[value] = handle
        return folded

    return rewrite(plan, visit)


def _evaluated(builder: Builder, value: Value) -> Handle:
    if value in builder.constants:
        return builder.constants[value]
    node = builder.producers[value]
    return run_node(node, [_evaluated(builder, each) for each in node.operands])[0]
