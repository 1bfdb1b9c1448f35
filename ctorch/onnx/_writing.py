"""From a graph to a checked ONNX model, and from that to files that are whole or absent."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ctorch
from ctorch.dispatch import HostArray, dtype_from_numpy
from ctorch.io._atomic import replacing
from ctorch.onnx._graph import ExportError, Graph, element_type

LARGEST_MESSAGE = 2**31 - 1  # protobuf's limit
_LARGEST_INLINE = 1024  # bytes; shape inference needs to read the constants below this
_ALIGNMENT = 4096  # so that a runtime can map weights from the data file
_TOKEN_BYTES = 4


class Port(NamedTuple):
    """How an input or output is declared. A label stands for an open size."""

    name: str
    shape: Sequence[int | str]


class Model(NamedTuple):
    """An ONNX model, with its large constants still outside it."""

    proto: Any
    weights: Mapping[str, HostArray]


def assemble(graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port]) -> Model:
    """The model of `graph`, which ONNX's checker has passed."""
    names = {value.name: port.name for value, port in zip(graph.inputs, inputs, strict=True)}
    copies = []
    for value, port in zip(graph.outputs, outputs, strict=True):
        if value.name in names or value.name in graph.constants:
            copies.append((value.name, port.name))
        else:
            names[value.name] = port.name
    taken = {port.name for port in (*inputs, *outputs)}
    for name in taken - names.keys():  # a port may be named like a parameter
        names[name] = graph.fresh_name(name)

    def named(internal: Sequence[str]) -> list[str]:
        return [names.get(name, name) for name in internal]

    nodes = [
        helper.make_node(op, named(read), named(made), f"{source}{made[0]}", **attributes)
        for op, read, made, attributes, source in graph.nodes
    ]
    nodes += [helper.make_node("Identity", named([read]), [made]) for read, made in copies]
    declared = (
        [
            helper.make_tensor_value_info(port.name, element_type(value.dtype), port.shape)
            for value, port in zip(values, ports, strict=True)
        ]
        for values, ports in ((graph.inputs, inputs), (graph.outputs, outputs))
    )
    constants = dict(zip(named([*graph.constants]), graph.constants.values(), strict=True))
    weights = {name: each for name, each in constants.items() if each.nbytes > _LARGEST_INLINE}
    small = [
        numpy_helper.from_array(x, name) for name, x in constants.items() if name not in weights
    ]
    opsets = [helper.make_opsetid("", graph.opset)]
    proto = helper.make_model(
        helper.make_graph(nodes, "main", *declared, small),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),  # the newest would shut out runtimes
        producer_name="ctorch",
        producer_version=ctorch.__version__,
    )
    _check(proto, weights, graph.opset)
    return Model(proto, weights)


def _check(proto: Any, weights: Mapping[str, HostArray], opset: int) -> None:
    outline = onnx.ModelProto()
    outline.CopyFrom(proto)
    for name, array in weights.items():
        outline.graph.input.append(helper.make_tensor_value_info(name, _code(array), array.shape))
    try:
        onnx.checker.check_model(outline, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"export: opset {opset} cannot express this model: {error}") from None


def _code(array: HostArray) -> int:
    return element_type(dtype_from_numpy(array.dtype))


def write(model: Model, f: str | os.PathLike[str] | IO[bytes], external_data: bool | None) -> None:
    """Write `model`, which is used up. Its weights go beside it if asked, or if they must."""
    size = model.proto.ByteSize() + sum(x.nbytes + len(n) + 256 for n, x in model.weights.items())
    is_external = size > LARGEST_MESSAGE if external_data is None else external_data
    if not is_external and size > LARGEST_MESSAGE:
        raise ExportError(
            f"export: the model has {size} bytes, and one ONNX file holds under 2 GiB; "
            "leave out external_data=False"
        )
    if not isinstance(f, str | os.PathLike):
        if is_external:
            raise ExportError(
                "export: external data, which a model over 2 GiB needs, goes in a second file; "
                "pass a path instead of a file object"
            )
        f.write(_inlined(model))
        return
    path = Path(os.path.realpath(f))
    # A new name each time, so that the old model keeps its own weights until it is replaced.
    data = path.with_name(f"{path.name}.{os.urandom(_TOKEN_BYTES).hex()}.data")
    try:
        with replacing(path) as file:
            file.write(_referring(model, data) if is_external else _inlined(model))
    except BaseException as error:
        with contextlib.suppress(OSError):
            if not (path.is_file() and data.exists() and data.name.encode() in path.read_bytes()):
                data.unlink()
        if isinstance(error, OSError):
            message = f"export: {error.strerror}. Any earlier file is unchanged"
            raise OSError(error.errno, message, os.fspath(f)) from error
        raise
    for earlier in path.parent.glob(
        f"{glob.escape(path.name)}.{'[0-9a-f]' * 2 * _TOKEN_BYTES}.data"
    ):
        if earlier != data:
            earlier.unlink(missing_ok=True)


def _inlined(model: Model) -> bytes:
    for name, array in model.weights.items():
        model.proto.graph.initializer.add(
            name=name, data_type=_code(array), dims=array.shape, raw_data=array.tobytes()
        )
    return model.proto.SerializeToString()


def _referring(model: Model, data: Path) -> bytes:
    with replacing(data) as file:
        for name, array in model.weights.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor = model.proto.graph.initializer.add(
                name=name, data_type=_code(array), dims=array.shape
            )
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).view(np.uint8).data)
    return model.proto.SerializeToString()
