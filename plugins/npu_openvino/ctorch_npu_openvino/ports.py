"""OpenVINO's ports and element types, in ctorch's terms."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import HostArray, bfloat16, dtype
from ctorch.dispatch.dtypes import dtype_named
from ctorch.dispatch.inference import OpenShape, Port
from ctorch_npu_openvino.library import openvino

_DTYPE_NAMES = {
    "boolean": "bool",
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}


def describe(ports: list[Any]) -> tuple[Port, ...]:
    return tuple(Port(_name(port), _shape(port), _dtype(port)) for port in ports)


def partial_shape(shape: OpenShape) -> Any:
    return openvino().PartialShape([-1 if size is None else size for size in shape])


def contents(tensor: Any) -> HostArray:
    """The very memory of an OpenVINO tensor or constant."""
    # OpenVINO labels bfloat16 as float16.
    is_bfloat16 = tensor.get_element_type().get_type_name() == "bf16"
    return tensor.data.view(bfloat16.numpy) if is_bfloat16 else tensor.data


def _name(port: Any) -> str:
    # A port collects the names of the values merged into it. Its node has the one it was given.
    given = port.node.friendly_name.partition("/sink_port_")[0]
    return given if given in port.names or not port.names else port.any_name


def _shape(port: Any) -> tuple[int | None, ...] | None:
    shape = port.partial_shape
    if shape.rank.is_dynamic:
        return None
    return tuple(size.get_length() if size.is_static else None for size in shape)


def _dtype(port: Any) -> dtype:
    name = port.element_type.get_type_name()
    if name not in _DTYPE_NAMES:
        raise TypeError(
            f"port {_name(port)!r} has type {name}, which no tensor can hold; "
            f"cast it in the model to one of {', '.join(_DTYPE_NAMES.values())}"
        )
    return dtype_named(_DTYPE_NAMES[name])
