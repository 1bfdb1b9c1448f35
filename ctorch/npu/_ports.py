"""Matching what a caller gives with the ports of a model."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import ctorch
from ctorch import Tensor
from ctorch.dispatch import HostArray
from ctorch.dispatch.inference import Executable, OpenShape, Port
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.storage import mark_shared
from ctorch.frontend.tensor.host import values_of

PortKey: TypeAlias = int | str
InputShapes: TypeAlias = Mapping[Any, Sequence[int]] | Sequence[Sequence[int]]


def index_of(caller: str, ports: Sequence[Port], key: PortKey) -> int:
    """The position of the port that a name or an index stands for."""
    if isinstance(key, str):
        for index, port in enumerate(ports):
            if port.name == key:
                return index
        raise KeyError(f"{caller}: no port is named {key!r}; choose from {_listed(ports)}")
    if isinstance(key, bool) or not isinstance(key, int | np.integer):
        raise TypeError(f"{caller}: a port is a name or an index, got {type(key).__name__}")
    if not 0 <= key < len(ports):
        raise IndexError(f"{caller}: there is no port {key}; choose from {_listed(ports)}")
    return int(key)


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(f"{index} {port.name!r}" for index, port in enumerate(ports)) or "none"


def own_outputs(executable: Executable) -> tuple[Port, ...]:
    """The outputs that a caller sees: all but the new values of the inputs that are written to."""
    return tuple(executable.outputs[: len(executable.outputs) - len(executable.written_inputs)])


def by_position(
    caller: str, ports: Sequence[Port], inputs: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """Order a call's arguments by port. A lone mapping stands for keywords."""
    pairs = [*named.items()]
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        pairs += inputs[0].items()
        inputs = ()
    if len(inputs) > len(ports):
        raise TypeError(f"{caller}: got {len(inputs)} inputs, but the model has {_listed(ports)}")
    values = dict(enumerate(inputs))
    for key, value in pairs:
        index = index_of(caller, ports, key)
        if index in values:
            raise TypeError(f"{caller}: input {ports[index].name!r} is given twice")
        values[index] = value
    if len(values) < len(ports):
        missing = [repr(port.name) for index, port in enumerate(ports) if index not in values]
        raise TypeError(f"{caller}: no value is given for input {', '.join(missing)}")
    return [values[index] for index in range(len(ports))]


def host_array(caller: str, port: Port, value: Any, *, in_place: bool = False) -> HostArray:
    """The elements of `value`, which must fit `port`. Only another device's memory is copied."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    else:
        if not isinstance(value, Tensor) and not hasattr(value, "__dlpack__"):
            raise TypeError(
                f"{caller}: {port.name!r} takes a tensor, or any array with __dlpack__, got "
                f"{type(value).__name__}; ctorch.tensor(data) makes one"
            )
        if not isinstance(value, Tensor):
            value = ctorch.from_dlpack(value, copy=False if in_place else None)
        if in_place and value.device is not HOST:
            raise BufferError(f"{caller}: only CPU memory can be shared, not {value.device}'s")
        array = values_of(value)
    if array.dtype != port.dtype.numpy:
        raise TypeError(
            f"{caller}: {port.name!r} is {port.dtype.name}, got {array.dtype}; convert it first"
        )
    if array.shape != port.shape and not fits(array.shape, port.shape):
        raise ValueError(
            f"{caller}: {port.name!r} has shape {shown(port.shape)}, got {list(array.shape)}; "
            "compile for this shape, with buckets, or with the size left open"
        )
    return array


def fits(shape: OpenShape, pattern: OpenShape | None) -> bool:
    """Whether `shape` has every size that `pattern` fixes."""
    if pattern is None:
        return True
    pairs = zip(shape, pattern, strict=True)
    return len(shape) == len(pattern) and all(fixed in (None, size) for size, fixed in pairs)


def is_fixed(shape: OpenShape | None) -> bool:
    return shape is not None and None not in shape


def shared_array(caller: str, port: Port, value: Any) -> HostArray:
    """The very memory of `value`, if a device can use it as it lies."""
    array = host_array(caller, port, value, in_place=True)
    for is_fine, flaw in (
        (array.flags.c_contiguous, "not contiguous"),
        (array.flags.aligned, "not aligned"),
        (array.flags.writeable, "read-only"),
    ):
        if not is_fine:
            raise BufferError(f"{caller}: the memory for {port.name!r} is {flaw}; share a copy")
    array = array.view()  # an array object of our own, which the caller cannot reshape
    if isinstance(value, Tensor):
        mark_shared(value, borrower=array)
    return array


def chosen_shapes(
    option: str, ports: Sequence[Port], given: InputShapes | None, *, may_be_open: bool
) -> list[Any]:
    """The shape of every input: the one `given` as the argument `option`, or else the port's."""
    shapes: list[Any] = [port.shape for port in ports]
    listed = given if isinstance(given, Iterable) else () if given is None else [given]
    for key, shape in given.items() if isinstance(given, Mapping) else enumerate(listed):
        try:
            sizes = tuple(map(operator.index, shape))
        except TypeError:
            raise TypeError(
                f"{option}: expected a shape for each input, such as {{'image': [1, 3, 224, "
                f"224]}} or [[1, 3, 224, 224]], got {given!r}"
            ) from None
        index = index_of(option, ports, key)
        declared = ports[index].shape
        if min(sizes, default=0) < 0 or (declared is not None and len(declared) != len(sizes)):
            raise ValueError(
                f"{option}: {list(sizes)} is no fixed shape for {ports[index].name!r}, "
                f"which is {shown(ports[index].shape)}"
            )
        shapes[index] = sizes
    still_open = [
        f"{port.name!r} is {shown(port.shape)}"
        for port, shape in zip(ports, shapes, strict=True)
        if shape is None or (None in shape and not may_be_open)
    ]
    if still_open:
        raise ValueError(
            f"{option}: these shapes must be fixed, but {', '.join(still_open)}; pass "
            "input_shapes={name: shape}, or buckets=[{name: shape}, ...]"
        )
    return shapes


def shown(shape: OpenShape | None) -> str:
    return "of any rank" if shape is None else str(list(shape)).replace("None", "?")
