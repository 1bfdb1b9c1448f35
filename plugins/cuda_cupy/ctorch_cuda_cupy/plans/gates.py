"""Keeping a bit for each element of a ReLU's result, for the loops that compute its gradient."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from ctorch.dispatch import Spec, uint8
from ctorch.plan import Node, Plan, Value, passes, values_in
from ctorch_cuda_cupy.generate.operands import BYTE
from ctorch_cuda_cupy.plans import forms, fusion
from ctorch_cuda_cupy.plans.forms import PACK, UNPACK, Form
from ctorch_cuda_cupy.runtime.arrays import dense


def pack_gates(plan: Plan) -> Plan:
    """Takes a plan that has its groups. A loop that recomputes the result is left as it is."""
    users = plan.users()
    changes: dict[Node, Node] = {}
    for node in plan.nodes:
        for value in _rectified(changes.get(node, node)):
            readers = [each for each in users[value] if _only_gates(each, value)]
            bits = Value(Spec.dense((prod(value.shape) // BYTE,), uint8), value.device)
            maker = _with_last(changes.get(node, node), Node(PACK, (value,), (bits,)))
            if readers and _packs_as_it_goes(maker):
                changes[node] = maker
                unpack = Node(UNPACK, (bits,), (value,))
                changes |= {e: forms.with_first(changes.get(e, e), unpack) for e in readers}
    return replace(plan, nodes=tuple(changes.get(node, node) for node in plan.nodes))


def _rectified(group: Node) -> list[Value]:
    """The results of `relu` that a loop over elements stores."""
    body = group.body
    if body is None or not forms.is_plain(body):
        return []
    results = [each.result for each in body.nodes if each.name == "relu"]
    return [each for each in results if each in body.outputs]


def _only_gates(group: Node, value: Value) -> bool:
    """Whether the group asks of `value` only where it is zero."""
    body = group.body
    if body is None or forms.form_of(body.nodes, forms.shape_of(body)) is Form.ROWS:
        return False
    return not forms.pools(body) and all(
        each.name == "relu_backward" and each["grad"] is not value for each in body.users()[value]
    )


def _with_last(group: Node, node: Node) -> Node:
    assert group.body is not None
    return passes.make_group([*group.body.nodes, node], [*values_in(group.results), node.result])


def _packs_as_it_goes(group: Node) -> bool:
    assert group.body is not None
    layouts = [dense((), e.dtype).viewed(e.shape, e.spec.strides) for e in group.operands]
    return fusion.fills_bytes(group.body, layouts)
