"""Replacing ops by the simpler ones that define them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from ctorch.dispatch import HALF_DTYPES
from ctorch.frontend.calling import calls
from ctorch.frontend.calling.schema import Operation
from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._eager import dispatch_key
from ctorch.plan._errors import CaptureError
from ctorch.plan._ir import Node, Plan, values_in
from ctorch.plan._tracer import trace_on

# Their decompositions are made of copy_, which a plan spells with these very ops.
_COPIES = ("cast", "clone", "contiguous", "transfer")


def decompose(plan: Plan, keeps: Callable[[Node], bool]) -> Plan:
    """Decompose, again and again, every node that `keeps` is false for.

    Primitives, copies and the few ops whose decomposition needs the host stay in any case.
    """

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        if not _has_parts(node) or keeps(node):
            return None
        try:
            parts = trace_on(partial(_parts, cast(Operation, node.op)), node)
        except CaptureError:
            return None
        return _included(builder, node, arguments, decompose(parts, keeps))

    return rewrite(plan, visit)


def _has_parts(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Operation) or op.name in _COPIES or node.is_view or not node.results:
        return False
    return op.decomposition is not None or (
        op.computes_in_float32 and dispatch_key(node).dtype in HALF_DTYPES
    )


def _parts(op: Operation, *arguments: Any) -> Any:
    return calls.decompose(op, *calls.check(op, arguments), arguments, recording=False)


def _included(builder: Builder, node: Node, arguments: tuple[Any, ...], parts: Plan) -> Results:
    new = builder.include(parts, values_in(arguments))
    if node.op.mutated:
        states = [parts.inputs[node.operands.index(target)] for target in node.targets]
        outputs = iter([parts.updates.get(state, state) for state in states])
    else:
        outputs = iter(parts.outputs)
    return [each and builder.laid_out(new[next(outputs)], each) for each in node.results]
