"""From a module to a compiled model, by way of ONNX."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ctorch.dispatch.devices import device as Device
from ctorch.dispatch.inference import Performance
from ctorch.npu._devices import model_compiler
from ctorch.npu._model import CompiledModel


def compile(
    module: Callable[..., Any],
    example_inputs: Any,
    device: str | Device = "NPU",
    performance: Performance = "latency",
    *,
    kwargs: Mapping[str, Any] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    properties: Mapping[str, Any] | None = None,
) -> CompiledModel:
    """Export `module` with its present weights, and compile it for the examples' shapes.

    `example_inputs` is a tensor, or a tuple or list of arguments. The result takes the tensors
    among them, in order or by name, and returns what the module does in eval mode.
    """
    from ctorch.onnx._export import export_for_serving  # late: serving a file needs no `onnx`

    model_compiler().resolve(str(device))  # so that a missing device costs no export
    args = tuple(example_inputs) if isinstance(example_inputs, list) else example_inputs
    with tempfile.TemporaryDirectory(prefix="ctorch-") as folder:
        path = Path(folder, "model.onnx")
        arrange = export_for_serving(module, args, kwargs, path)
        model = CompiledModel(path, device, performance, cache_dir=cache_dir, properties=properties)
    model._arrange = arrange
    return model
