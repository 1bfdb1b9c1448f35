"""The steps of an export, in order."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from ctorch.frontend.tensor import Tensor
from ctorch.onnx._capture import Call, with_tensors
from ctorch.onnx._dynamic import Sizes, generalise
from ctorch.onnx._graph import Graph
from ctorch.onnx._ports import DynamicAxes, chosen_names, labels_of, named_tensors, open_axes
from ctorch.onnx._tidying import fold_constants, merge_duplicates
from ctorch.onnx._writing import Model, Port, assemble, write

OPSETS = range(17, 24)
DEFAULT_OPSET = 20


def export(
    model: Callable[..., Any],
    args: Any,
    f: str | os.PathLike[str] | IO[bytes],
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: DynamicAxes | None = None,
    dynamic_batch: bool = False,
    opset_version: int | None = None,
    external_data: bool | None = None,
    do_constant_folding: bool = True,
    export_params: bool = True,
) -> None:
    """Write what `model(*args, **kwargs)` computes to `f` as ONNX. A module runs in eval mode.

    The tensors among the arguments become inputs, and all else is frozen. `dynamic_axes`, such as
    `{"x": {0: "batch"}}`, leaves sizes open; `dynamic_batch` does so for axis 0 of every input.
    The weights go in a file beside the model with `external_data`, by default above 2 GiB.
    If this fails, no file has changed.
    """
    if not (isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise TypeError(f"export: expected a path or a binary file, got {type(f).__name__}")
    if not export_params:
        raise NotImplementedError("export: the weights are always stored; omit export_params")
    opset = DEFAULT_OPSET if opset_version is None else opset_version
    if not isinstance(opset, int) or opset not in OPSETS:
        raise ValueError(
            f"export: opset_version must be from {OPSETS[0]} to {OPSETS[-1]}, got {opset!r}"
        )
    if dynamic_batch and dynamic_axes:
        raise ValueError("export: pass dynamic_axes or dynamic_batch, not both")
    call = Call(model, args, kwargs)
    inputs = chosen_names("input", input_names, [name for name, _ in call.inputs])
    if dynamic_batch:
        ranks = [tensor.ndim for _, tensor in call.inputs]
        dynamic_axes = {
            name: {0: "batch"} for name, rank in zip(inputs, ranks, strict=True) if rank
        }
    built = _build(call, inputs, output_names, dynamic_axes or {}, opset, do_constant_folding)
    write(built, f, external_data)


def export_for_serving(
    model: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None, path: Path
) -> Callable[[list[Tensor]], Any]:
    """`export` with its defaults. The result puts the file's outputs in the model's containers."""
    call = Call(model, args, kwargs)
    inputs = chosen_names("input", None, [name for name, _ in call.inputs])
    write(_build(call, inputs, None, {}, DEFAULT_OPSET, folding=True), path, external_data=None)
    return partial(with_tensors, call.returned)


def _build(
    call: Call,
    input_names: list[str],
    output_names: Sequence[str] | None,
    dynamic_axes: DynamicAxes,
    opset: int,
    folding: bool,
) -> Model:
    examples = [tuple(tensor.shape) for _, tensor in call.inputs]
    axes = open_axes(dynamic_axes, input_names, examples)

    def shapes_for(sizes: Sequence[Any]) -> list[Any]:
        shapes = [list(shape) for shape in examples]
        for axis, size in zip(axes, sizes, strict=True):
            for position, dim in axis.places:
                shapes[position][dim] = size
        return shapes

    def lowered(sizes: Sizes) -> Graph:
        return call.lowered(shapes_for(sizes), opset)

    graph, output_shapes = generalise(lowered, axes)
    if call.written:
        warnings.warn(
            f"export: the model writes to {', '.join(call.written)}. ONNX keeps no state, so "
            "every run starts from the present values",
            stacklevel=3,
        )
    if folding:
        fold_constants(graph)
    merge_duplicates(graph)

    defaults = [name for name, _ in named_tensors("output", call.returned)]
    names = chosen_names("output", output_names, defaults, input_names)
    if unknown := [name for name in dynamic_axes if name not in (*input_names, *names)]:
        raise ValueError(
            f"export: dynamic_axes has {unknown}, but the ports are {[*input_names, *names]}"
        )
    outputs = []
    for name, shape in zip(names, output_shapes, strict=True):
        labels = labels_of(dynamic_axes, name, len(shape))
        declared = [
            size if isinstance(size, int) else labels.get(dim) or size or f"{name}_dim_{dim}"
            for dim, size in enumerate(shape)
        ]
        outputs.append(Port(name, declared))
    inputs = list(map(Port, input_names, shapes_for([axis.label for axis in axes])))
    return assemble(graph, inputs, outputs)
