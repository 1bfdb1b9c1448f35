"""From a graph to a checked ONNX model."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import helper

import ctorch
from ctorch.dispatch import HostArray
from ctorch.onnx._graph import ExportError, Graph, element_type
from ctorch.onnx._open_sizes import Bounds
from ctorch.onnx._writing import Destination, describe, inlined, write

_LARGEST_INLINE = 1024  # bytes; shape inference needs to read the constants below this


class Port(NamedTuple):
    """How an input or output is declared. A label stands for an open size."""

    name: str
    shape: Sequence[int | str]


class ONNXProgram:
    """An exported model. It shares its weights with the module, so save it before they change.

    `export` makes one. `state` maps each output that is the new value of some state to the name of
    that state.
    """

    def __init__(
        self, outline: Any, weights: Mapping[str, HostArray], state: Mapping[str, str]
    ) -> None:
        self._outline, self._weights, self.state = outline, weights, state

    @property
    def model_proto(self) -> Any:
        """A new `onnx.ModelProto`, with the weights inside."""
        return inlined(self._outline, self._weights)

    def save(self, destination: Destination, *, external_data: bool | None = None) -> None:
        """Write the model to a path or a binary file. `external_data` is as in `export`."""
        write(self._outline, self._weights, destination, external_data)

    def __str__(self) -> str:
        return str(onnx.printer.to_text(self._outline.graph))


def assemble(
    graph: Graph,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    state_names: Sequence[str],
    bounds: Bounds,
) -> ONNXProgram:
    """The model of `graph`, which ONNX's checker has passed. The manual has its metadata."""
    names = {value.name: port.name for value, port in zip(graph.inputs, inputs, strict=True)}
    names.update(zip(graph.state, state_names, strict=True))
    copies = []
    for value, port in zip(graph.outputs, outputs, strict=True):
        if value.name in names or value.name in graph.constants:
            copies.append((value.name, port.name))
        else:
            names[value.name] = port.name
    taken = {*state_names, *(port.name for port in (*inputs, *outputs))}
    for name in taken - names.keys():  # a port may be named like a parameter
        names[name] = graph.fresh_name(name)

    def named(internal: Sequence[str]) -> list[str]:
        return [names.get(name, name) for name in internal]

    nodes = [
        helper.make_node(op, named(read), named(made), f"{source}{made[0]}", **attributes)
        for op, read, made, attributes, source in graph.nodes
    ]
    nodes += [helper.make_node("Identity", named([read]), [made]) for read, made in copies]
    declared_inputs, declared_outputs = (
        [
            helper.make_tensor_value_info(port.name, element_type(value.dtype), port.shape)
            for value, port in zip(values, ports, strict=True)
        ]
        for values, ports in ((graph.inputs, inputs), (graph.outputs, outputs))
    )
    # An input that has an initializer is optional.
    declared_inputs += [_declared(names[name], each) for name, each in graph.state.items()]
    stored = {names.get(name, name): x for name, x in (graph.constants | graph.state).items()}
    weights = {name: each for name, each in stored.items() if each.nbytes > _LARGEST_INLINE}
    opsets = [helper.make_opsetid("", graph.opset)]
    bare = helper.make_model(
        helper.make_graph(nodes, "main", declared_inputs, declared_outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),  # the newest would shut out runtimes
        producer_name="ctorch",
        producer_version=str(ctorch.__version__),
    )
    updates = outputs[len(outputs) - len(graph.written) :]
    targets = {port.name: name for port, name in zip(updates, named(graph.written), strict=True)}
    state = {output: name for output, name in targets.items() if name in state_names}
    writes = {output: name for output, name in targets.items() if name not in state_names}
    for key, facts in {"state": state, "writes": writes, "bounds": bounds}.items():
        if facts:
            bare.metadata_props.add(key=f"ctorch.{key}", value=json.dumps(facts))
    outline = inlined(bare, {name: each for name, each in stored.items() if name not in weights})
    _check(
        outline, {name: x for name, x in weights.items() if name not in state_names}, graph.opset
    )
    return ONNXProgram(outline, weights, state)


def _declared(name: str, array: HostArray) -> Any:
    return helper.make_tensor_value_info(name, *describe(array))


def _check(outline: Any, weights: Mapping[str, HostArray], opset: int) -> None:
    checked = inlined(outline, {})
    checked.graph.input.extend(_declared(name, array) for name, array in weights.items())
    try:
        onnx.checker.check_model(checked, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"export: opset {opset} cannot express this model: {error}") from None
