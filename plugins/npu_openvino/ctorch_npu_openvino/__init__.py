"""The plugin for device "npu": OpenVINO compiles whole models, and is imported only to do so."""

from __future__ import annotations

from ctorch.dispatch import Plugin, hookimpl
from ctorch_npu_openvino.compiler import OpenVinoCompiler


@hookimpl
def ctorch_plugin() -> Plugin:
    return Plugin(
        name="npu_openvino", api_version=1, device_type="npu", model_compiler=OpenVinoCompiler()
    )
