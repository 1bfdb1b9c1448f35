"""From a module to a compiled model, by way of ONNX."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ctorch.dispatch.devices import device as Device
from ctorch.dispatch.inference import Performance, Port
from ctorch.nn import Module
from ctorch.npu._buckets import Padding, listed_buckets
from ctorch.npu._devices import model_compiler
from ctorch.npu._model import CompiledModel
from ctorch.npu._ports import InputShapes
from ctorch.npu._signature import ModuleSignature


def compile(
    module: Callable[..., Any],
    example_inputs: Any,
    device: str | Device = "NPU",
    performance: Performance = "latency",
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    buckets: Sequence[InputShapes] | None = None,
    padding: Padding | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    properties: Mapping[str, Any] | None = None,
) -> CompiledModel:
    """Export `module` with its present weights, and compile it.

    `example_inputs` is a tensor, or a tuple or list of arguments. The result takes arguments that
    are nested like those, and returns what the module does in eval mode. It is for the examples'
    shapes, unless `dynamic_axes` leaves sizes open as in `onnx.export`, or `buckets` lists others.
    The remaining arguments are `CompiledModel`'s.
    """
    # These are late, because serving a file needs no `onnx`.
    from ctorch.onnx._capture import Call
    from ctorch.onnx._export import export_for_serving
    from ctorch.onnx._ports import chosen_names

    model_compiler().resolve(str(device))  # so that a missing device costs no export
    args = tuple(example_inputs) if isinstance(example_inputs, list | tuple) else (example_inputs,)
    if buckets is not None and dynamic_axes is None:
        examples = Call(module, args, kwargs).inputs
        names = chosen_names("input", None, [name for name, _ in examples])
        ports = [
            Port(name, tuple(x.shape), x.dtype)
            for name, (_, x) in zip(names, examples, strict=True)
        ]
        dynamic_axes = _axes_that_vary(ports, buckets)
    with tempfile.TemporaryDirectory(prefix="ctorch-") as folder:
        path = Path(folder, "model.onnx")
        arrange = export_for_serving(module, args, kwargs, path, dynamic_axes)
        model = CompiledModel(
            path,
            device,
            performance,
            buckets=buckets,
            padding=padding,
            cache_dir=cache_dir,
            properties=properties,
        )
    original = getattr(module, "_orig_mod", module)
    function = original.forward if isinstance(original, Module) else original
    model._signature = ModuleSignature(function, args, kwargs or {}, arrange)
    return model


def _axes_that_vary(
    examples: Sequence[Port], buckets: Sequence[InputShapes]
) -> dict[str, dict[int, str]]:
    """The dimensions that differ among the buckets and the example. Equal ones share a label."""
    listed = listed_buckets(examples, buckets)
    labels: dict[tuple[int | None, ...], str] = {}
    axes: dict[str, dict[int, str]] = {}
    for port, *shapes in zip(examples, *listed, strict=True):
        for dim, sizes in enumerate(zip(port.shape or (), *shapes, strict=True)):
            if len(set(sizes)) > 1:
                label = labels.setdefault(sizes, f"{port.name}_dim_{dim}")
                axes.setdefault(port.name, {})[dim] = label
    return axes
