"""From a plan to an ONNX graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ctorch.dispatch import ALL_DTYPES, Handle, registry
from ctorch.onnx._graph import ExportError, Graph, Value
from ctorch.onnx._lowerings import LOWERINGS
from ctorch.plan import Node, Plan, passes
from ctorch.plan import Value as Planned
from ctorch.plan._ir import map_values


def lower(
    graph: Graph,
    plan: Plan,
    inputs: Sequence[Value],
    names: Mapping[Planned, str | None] | None = None,
) -> list[Value]:
    """Add to `graph` what takes the plan's `inputs` to its outputs and then its updates.

    `names` are for some of its constants. The constants that it updates become state.
    """
    plan = passes.remove_dead_code(plan)
    _refuse_newer_dtypes(plan)
    known: dict[Any, Any] = dict(zip(plan.inputs, inputs, strict=True))
    for value, handle in plan.constants.items():
        name = _stored(graph, value, handle, (names or {}).get(value))
        known[value] = Value(name, value.shape, value.dtype)
        if value in plan.updates:
            graph.state[name] = graph.constants.pop(name)
    read = {*plan.users(), *plan.kept}
    for node in plan.nodes:
        # A node with no results checks values, which ONNX has no way to do.
        if wanted := [each for each in node.results if each in read and each is not None]:
            known.update(zip(wanted, _lowered(graph, node, known, wanted), strict=True))
    graph.shapes.update((each.name, each.shape) for each in known.values())
    graph.written += [known[each].name for each in plan.updates]
    return [known[each] for each in (*plan.outputs, *plan.updates.values())]


def _refuse_newer_dtypes(plan: Plan) -> None:
    """ONNX's ops take no complex numbers, and its runtimes few of the storage dtypes."""
    users = [(f"op {node.name}", (*node.operands, *node.results)) for node in plan.nodes]
    for user, values in [*users, ("an input or output", (*plan.inputs, *plan.outputs))]:
        for value in values:
            if value is not None and value.dtype not in ALL_DTYPES:
                raise ExportError(
                    f"export: ONNX cannot express {user} with {value.dtype.name}; compute that "
                    "part outside the model, or store a real result in a buffer"
                )


def _stored(graph: Graph, value: Planned, handle: Handle, name: str | None) -> str:
    backend = registry.backend_for(value.device.type)
    if not backend.holds_values:
        raise ExportError(
            f"export: {name or 'a tensor'} is on {value.device}, and has no values; load them first"
        )
    if 0 in value.shape:
        return graph.full(value.shape, 0, value.dtype)
    name = name or graph.fresh_name("tensor")
    graph.constants[name] = backend.to_host(handle)
    return name


def _lowered(graph: Graph, node: Node, known: dict[Any, Any], wanted: list[Planned]) -> list[Value]:
    if node.name in LOWERINGS:
        graph.source = node.name
        arguments = map_values(known.__getitem__, node.arguments)
        made = LOWERINGS[node.name](graph, node.result.spec, *arguments)
        names = [] if made is NotImplemented else [made] if isinstance(made, str) else made
        given = dict(zip(node.results, names, strict=False))
        if all(each in given for each in wanted):
            origin = node.name, arguments
            return [Value(given[each], each.shape, each.dtype, origin) for each in wanted]

    operands = tuple(dict.fromkeys(node.operands))
    parts = passes.decompose(Plan(operands, (node,), tuple(wanted)), lambda each: each is not node)
    # A half-precision op may come back as the same op on float32.
    if any(each.op is node.op and each.operands == node.operands for each in parts.nodes):
        described = ", ".join(f"{each.dtype.name}{list(each.shape)}" for each in operands)
        raise ExportError(
            f"export: ONNX cannot express op {node.name} on {described}; compute that part outside "
            "the model, or store its result in a buffer"
        )
    return lower(graph, parts, [known[each] for each in operands])
