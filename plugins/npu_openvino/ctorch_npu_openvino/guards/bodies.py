"""The bodies of `If` and of loops, whose values cannot become outputs for a guard to check."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ctorch_npu_openvino.guards.floats import float64_guards, nan_fates, nan_guards
from ctorch_npu_openvino.guards.flow import NESTING, Flow, Node, kind, named
from ctorch_npu_openvino.guards.integers import integer_guards

TRUSTS_BODIES = "CTORCH_TRUST_BODIES"


def body_flows(flow: Flow) -> Iterator[tuple[Node, Flow]]:
    """Each body at any depth, with the node that runs it."""
    for node in flow.nodes:
        if kind(node) == "If":
            parts = [(node.get_function(at), node.get_input_descriptions(at)) for at in range(2)]
        elif kind(node) in NESTING:
            parts = [(node.get_function(), node.get_input_descriptions())]
        else:
            continue
        for body, inputs in parts:
            inner = _flow_in(body, inputs, node, flow)
            yield node, inner
            yield from body_flows(inner)


def _flow_in(body: Any, inputs: list[Any], node: Node, outer: Flow) -> Flow:
    """The flow of a body, whose inputs are data if data comes in or is fed back to them."""
    parameters = [each.output(0) for each in body.get_parameters()]
    results, sizes = [each.input_value(0) for each in body.get_results()], set(parameters)
    sizes -= {
        parameters[each.body_parameter_index]
        for each in inputs
        if node.input_value(each.input_index) in outer.data
    }
    while True:
        flow = Flow(body, sizes)
        fed = sizes & {
            parameters[each.body_parameter_index]
            for each in inputs
            if hasattr(each, "body_value_index") and results[each.body_value_index] in flow.data
        }
        if not fed:
            return flow
        sizes = sizes - fed


def refuse_unguarded(node: Node, body: Flow, *, allows_float32: bool) -> None:
    """Raise if data in `body` would need a guard, other than those on the inputs of `node`."""
    guards = [*integer_guards(body), *nan_guards(body, nan_fates(body))]
    if not allows_float32:
        guards += float64_guards(body)
    for _, values in guards:
        is_input = len(values) == 1 and kind(values[0].node) == "Parameter"
        if not is_input and not body.data.isdisjoint(values):
            raise ValueError(
                f"{named(values[0].node)} needs a check on each run, for an index, a wide number "
                f"or a NaN, but lies inside {named(node)}, where none can be made. Move it out, "
                f"or accept that with properties={{{TRUSTS_BODIES!r}: True}}"
            )
