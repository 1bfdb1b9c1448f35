"""Serving trained models on an NPU. The device compiles whole models; it does not train."""

from ctorch.dispatch.inference import Port
from ctorch.npu._compiling import compile
from ctorch.npu._devices import available_devices, device_count, is_available
from ctorch.npu._model import CompiledModel
from ctorch.npu._request import Request

__all__ = [
    "CompiledModel",
    "Port",
    "Request",
    "available_devices",
    "compile",
    "device_count",
    "is_available",
]
