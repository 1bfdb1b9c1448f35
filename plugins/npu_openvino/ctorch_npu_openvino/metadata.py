"""What ctorch's exporter notes in a file beside the graph: state, written inputs and bounds."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ctorch.dispatch.inference import OpenShape
from ctorch_npu_openvino.guards.flow import RESHAPES, kind
from ctorch_npu_openvino.library import openvino
from ctorch_npu_openvino.ports import describe

_KEEPING_ENTRIES = RESHAPES | {"Broadcast", "ScatterElementsUpdate", "ScatterNDUpdate", "Transpose"}


def _noted(model: Any, topic: str) -> dict[str, Any]:
    path = ["framework", f"ctorch.{topic}"]
    return json.loads(model.get_rt_info(path).astype(str)) if model.has_rt_info(path) else {}


def make_variables(model: Any) -> None:
    """Turn each state's constant and the output with its next value into a variable."""
    state = _noted(model, "state")
    if not state:
        return
    results = dict(zip((x.name for x in describe(model.outputs)), model.get_results(), strict=True))
    constants = {
        name: node.output(0)
        for node in model.get_ops()
        if node.get_type_name() == "Constant"
        for name in node.output(0).names
    }
    for output, name in state.items():
        result = results[output]
        if (initial := constants.get(name)) is not None:  # or else nothing reads it
            _add_variable(model, name, initial, result.input(0))
        model.remove_result(result)


def _add_variable(model: Any, name: str, initial: Any, update: Any) -> None:
    """Have the readers of `initial` read a variable, which takes what the input `update` gets."""
    module, own = openvino(), initial.element_type
    ops, targets = module.opset13, initial.get_target_inputs()
    # The CPU device computes these types in int32, and fails on a variable of either.
    is_recast = own in (module.Type.i16, module.Type.i64)

    def apart(value: Any) -> Any:
        """The same int32 values, behind an op that keeps a cast from merging into the variable."""
        return ops.maximum(value, np.int32(-(2**31))).output(0)

    start = ops.convert(initial, "i32").output(0) if is_recast else initial
    info = module.op.util.VariableInfo()
    info.variable_id, info.data_shape, info.data_type = (
        name,
        start.partial_shape,
        start.element_type,
    )
    variable = module.op.util.Variable(info)
    read = module.opset6.read_value(start, variable)
    current = ops.convert(apart(read), own) if is_recast else read
    for target in targets:
        target.replace_source_output(current.output(0))
    new = update.get_source_output()
    new = apart(ops.convert(new, "i32")) if is_recast else new
    if not _is_scattered_into(new, read):
        # Unless the new value is made from the old, the CPU device never stores one that it can
        # fold into a constant, and loses the contents of one that is an input.
        old, whole = (ops.unsqueeze(each, 0) for each in (read, new))
        new = ops.squeeze(ops.scatter_nd_update(old, np.zeros((1, 1), "i4"), whole), 0).output(0)
    assign = module.opset6.assign(read, variable)  # which takes only a whole node at first
    assign.set_argument(0, new)
    model.add_variables([variable])
    model.add_sinks([assign])


def _is_scattered_into(value: Any, read: Any) -> bool:
    """Whether `value` is the result of the node `read`, with some entries replaced."""
    while kind(value.node) in _KEEPING_ENTRIES:
        value = value.node.input_value(0)
    return bool(value == read.output(0))


def written_inputs(model: Any) -> list[int]:
    """The inputs that the model writes to. Their new values are its last outputs, in this order."""
    writes, inputs = _noted(model, "writes"), [port.name for port in describe(model.inputs)]
    return [inputs.index(writes[x.name]) for x in describe(model.outputs) if x.name in writes]


class Bounds:
    """The sizes that the exported model is right for. Dimensions with one label are equal."""

    def __init__(self, model: Any) -> None:
        inputs = [port.name for port in describe(model.inputs)]
        self._entries: list[tuple[Any, ...]] = [
            (name, inputs.index(name), int(dim), *entry)
            for name, dims in _noted(model, "bounds").items()
            for dim, entry in dims.items()
        ]

    def check(self, shapes: Sequence[OpenShape]) -> None:
        """Raise unless inputs of these shapes are within the bounds. Open sizes pass."""
        labelled: dict[str, int] = {}
        for name, position, dim, least, most, label in self._entries:
            if (size := shapes[position][dim]) is None:
                continue
            if size < least or (most is not None and size > most):
                limit = f"at least {least}" if size < least else f"at most {most}"
                raise ValueError(f"{name!r} has {label} = {size}, but the model takes {limit}")
            if labelled.setdefault(label, size) != size:
                raise ValueError(
                    f"{name!r} has {label} = {size}, but an earlier dimension has "
                    f"{label} = {labelled[label]}"
                )
