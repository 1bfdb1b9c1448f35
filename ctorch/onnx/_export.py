"""The steps of an export, in order."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from ctorch.frontend.tensor import Tensor
from ctorch.onnx._assembling import ONNXProgram, Port, assemble
from ctorch.onnx._capture import Call
from ctorch.onnx._graph import INT4_PAIR, ExportError, Graph
from ctorch.onnx._open_sizes import Bounds, Sizes, add_guards, generalise
from ctorch.onnx._ports import DynamicAxes, chosen_names, labels_of, named_tensors, open_axes
from ctorch.onnx._state import with_tensors
from ctorch.onnx._tidying import fold_constants, join_reshapes, merge_duplicates
from ctorch.onnx._writing import Destination

OPSETS = range(17, 24)
DEFAULT_OPSET = 20
_INT4_OPSET = 21


class TrainingMode(Enum):
    """PyTorch's choices for `export(training=...)`. Only eval mode can be exported."""

    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: Destination | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: DynamicAxes | None = None,
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
    dynamic_batch: bool = False,
    stateful: bool = False,
    opset_version: int | None = None,
    external_data: bool | None = None,
    do_constant_folding: bool = True,
    optimize: bool = True,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    training: TrainingMode = TrainingMode.EVAL,
    verbose: bool | None = None,
    dynamo: bool = True,
) -> ONNXProgram:
    """What `model(*args, **kwargs)` computes, as ONNX, written to `f`. A module runs in eval mode.

    `args` is a tuple, or the one argument. `f` is a path or a binary file, or None to only return
    the `ONNXProgram`. If this fails, no file has changed.

    The tensors among the arguments become inputs, and all else is frozen. `input_names` and
    `output_names` name the first ports in order; other inputs are named after their parameters.
    Sizes are left open by port in `dynamic_axes`, such as `{"x": {0: "batch"}}`, by argument in
    `dynamic_shapes`, such as `({0: Dim("batch")},)`, or for axis 0 of every input with
    `dynamic_batch`. Give at most one of the three.

    `opset_version` is from 17 to 23: by default 20, or 21 for 4-bit weights. Constants are folded
    unless `do_constant_folding` or `optimize` is False. The weights go in a file beside the model
    with `external_data`, by default above 2 GiB. `stateful` says that the runtime will carry the
    state from run to run, so that no warning tells of it. `verbose` prints the graph.

    `dynamo` chooses between PyTorch's two exporters, and here both values give the same model.
    `export_params=False`, `keep_initializers_as_inputs=True` and a `training` that asks for
    training mode are refused.
    """
    if not (f is None or isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise TypeError(f"export: expected a path or a binary file, got {type(f).__name__}")
    if not export_params or keep_initializers_as_inputs:
        raise NotImplementedError(
            "export: the weights are always stored, and are not inputs; omit export_params and "
            "keep_initializers_as_inputs"
        )
    is_training = training is TrainingMode.PRESERVE and getattr(model, "training", False)
    if is_training or training not in (TrainingMode.EVAL, TrainingMode.PRESERVE):
        raise NotImplementedError("export: a module is exported in eval mode; omit training")
    if opset_version is not None and (
        not isinstance(opset_version, int) or opset_version not in OPSETS
    ):
        raise ValueError(
            f"export: opset_version must be from {OPSETS[0]} to {OPSETS[-1]}, got {opset_version!r}"
        )
    if bool(dynamic_axes) + bool(dynamic_shapes) + dynamic_batch > 1:
        raise ValueError(
            "export: pass dynamic_axes, dynamic_shapes or dynamic_batch; not both of any two"
        )
    call = Call(model, args, kwargs)
    inputs = chosen_names("input", input_names, [name for name, _ in call.inputs])
    if dynamic_shapes:
        dynamic_axes = dict(zip(inputs, call.per_input(dynamic_shapes), strict=True))
    elif dynamic_batch:
        tensors = zip(inputs, call.inputs, strict=True)
        dynamic_axes = {name: {0: "batch"} for name, (_, tensor) in tensors if tensor.ndim}
    folding = do_constant_folding and optimize
    program = _build(call, inputs, output_names, dynamic_axes or {}, opset_version, folding)
    _refuse_forgetting(call)
    for loss in _losses(call, inputs, program, stateful):
        warnings.warn(loss, stacklevel=2)
    if verbose:
        print(program)
    if f is not None:
        program.save(f, external_data=external_data)
    return program


def _losses(call: Call, inputs: Sequence[str], program: ONNXProgram, stateful: bool) -> list[str]:
    """What the model does that a plain run of the file does not."""
    losses = []
    if program.state and not stateful:
        losses.append(
            f"export: the model writes to {', '.join(program.state.values())}. ONNX keeps no "
            f"state, so the new values are the outputs {', '.join(program.state)}. ctorch.npu "
            "carries them to the next run; in another runtime, feed them back. Pass "
            "stateful=True to confirm"
        )
    if written := [inputs[at] for at in call.written_inputs or ()]:
        losses.append(
            f"export: the model writes to its argument {', '.join(written)}, but ONNX never writes "
            "to an input; return the new value if the caller needs it"
        )
    return losses


def _refuse_forgetting(call: Call) -> None:
    """Raise if a result depends on something kept between calls that cannot be state."""
    if call.remembers():
        raise ExportError(
            "export: the model keeps a tensor from one call for the next, which it did not hold "
            "before, held in another shape or held in two places, so a file would be right "
            "only once. Keep it in a buffer of a fixed shape, or pass it in and return it"
        )
    if name := call.counter(OPSETS[-1]):
        raise ExportError(
            f"export: every call changes the Python number {name}, so a file would be right "
            "only once. Keep it in a buffer, or pass it in as a tensor"
        )


def export_for_serving(
    model: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any] | None,
    path: Path,
    dynamic_axes: DynamicAxes | None = None,
) -> Callable[[list[Tensor]], Any]:
    """`export` with its defaults, and with the new values of written arguments as outputs.

    The result puts the model's own outputs in its containers.
    """
    call = Call(model, args, kwargs, writes_inputs=True)
    inputs = chosen_names("input", None, [name for name, _ in call.inputs])
    program = _build(call, inputs, None, dynamic_axes or {}, None, folding=True)
    _refuse_forgetting(call)
    program.save(path)
    return partial(with_tensors, call.returned)


def _build(
    call: Call,
    input_names: list[str],
    output_names: Sequence[str] | None,
    dynamic_axes: DynamicAxes,
    opset: int | None,
    folding: bool,
) -> ONNXProgram:
    examples = [tuple(tensor.shape) for _, tensor in call.inputs]
    axes = open_axes(dynamic_axes, input_names, examples, call.accepts)

    def shapes_for(sizes: Sequence[Any]) -> list[Any]:
        shapes = [list(shape) for shape in examples]
        for axis, size in zip(axes, sizes, strict=True):
            for position, dim in axis.places:
                shapes[position][dim] = size
        return shapes

    def lowered(sizes: Sizes) -> Graph:
        return call.lowered(shapes_for(sizes), opset or DEFAULT_OPSET)

    graph, axes, output_shapes = generalise(lowered, axes)
    join_reshapes(graph)
    if folding:
        fold_constants(graph)
    merge_duplicates(graph)
    add_guards(graph, axes)
    if graph.opset < _INT4_OPSET and any(x.dtype == INT4_PAIR for x in graph.constants.values()):
        if opset:
            raise ExportError(
                f"export: 4-bit weights need opset {_INT4_OPSET}; raise opset_version"
            )
        graph.opset = _INT4_OPSET

    defaults = [name for name, _ in named_tensors("output", call.returned)]
    names = chosen_names("output", output_names, defaults, input_names)
    if unknown := [name for name in dynamic_axes if name not in (*input_names, *names)]:
        raise ValueError(
            f"export: dynamic_axes has {unknown}, but the ports are {[*input_names, *names]}"
        )
    targets = dict(zip((each.name for each in graph.inputs), input_names, strict=True))
    state = chosen_names("state", None, list(graph.state), [*input_names, *names])
    targets.update(zip(graph.state, state, strict=True))
    updated = [f"{targets[name]}.next" for name in graph.written]
    names += chosen_names("output", None, updated, [*names, *targets.values()])
    outputs = []
    for name, shape in zip(names, output_shapes, strict=True):
        labels = labels_of(dynamic_axes, name, len(shape))
        declared = [
            size if isinstance(size, int) else labels.get(dim) or size or f"{name}_dim_{dim}"
            for dim, size in enumerate(shape)
        ]
        outputs.append(Port(name, declared))
    sizes = [axis.size if axis.least == axis.most else axis.label for axis in axes]
    inputs = list(map(Port, input_names, shapes_for(sizes)))
    bounds: Bounds = {}
    for axis in axes:
        for position, dim in axis.places if axis.least != axis.most else ():
            bounds.setdefault(input_names[position], {})[dim] = axis.least, axis.most, axis.label
    return assemble(graph, inputs, outputs, state, bounds)
