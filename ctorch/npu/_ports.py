"""Matching what a caller gives with the ports of a model."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import ctorch
from ctorch import Tensor
from ctorch.dispatch import HostArray, Shape
from ctorch.dispatch.inference import Port
from ctorch.frontend.core.defaults import HOST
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
    if array.shape != port.shape:
        raise ValueError(
            f"{caller}: {port.name!r} has shape {_shown(port)}, got {list(array.shape)}. Shapes "
            "are fixed on compiling: pad the data, or compile again for this shape"
        )
    return array


def shared_array(caller: str, port: Port, value: Any) -> HostArray:
    """The very memory of `value`, if a device can use it as it lies."""
    array = host_array(caller, port, value, in_place=True)
    for fits, flaw in (
        (array.flags.c_contiguous, "not contiguous"),
        (array.flags.aligned, "not aligned"),
        (array.flags.writeable, "read-only"),
    ):
        if not fits:
            raise BufferError(f"{caller}: the memory for {port.name!r} is {flaw}; share a copy")
    return array.view()  # an array object of our own, which the caller cannot reshape


def fixed_shapes(ports: Sequence[Port], given: InputShapes | None) -> list[Shape]:
    """The shape of every input: the one given, or else the model's own, which must be fixed."""
    shapes: list[Any] = [port.shape for port in ports]
    pairs = given.items() if isinstance(given, Mapping) else enumerate(given or ())
    for key, shape in pairs:
        try:
            sizes = tuple(map(operator.index, shape))
        except TypeError:
            raise TypeError(
                "input_shapes: expected a shape for each input, such as {'image': [1, 3, 224, "
                f"224]}} or [[1, 3, 224, 224]], got {given!r}"
            ) from None
        index = index_of("input_shapes", ports, key)
        declared = ports[index].shape
        if min(sizes, default=0) < 0 or (declared is not None and len(declared) != len(sizes)):
            raise ValueError(
                f"input_shapes: {list(sizes)} is no fixed shape for {ports[index].name!r}, "
                f"which is {_shown(ports[index])}"
            )
        shapes[index] = sizes
    still_open = [
        f"{port.name!r} is {_shown(port)}"
        for port, shape in zip(ports, shapes, strict=True)
        if shape is None or None in shape
    ]
    if still_open:
        raise ValueError(
            f"CompiledModel: input shapes must be fixed, but {', '.join(still_open)}; "
            "pass input_shapes={name: shape}"
        )
    return shapes


def _shown(port: Port) -> str:
    return "of any rank" if port.shape is None else str(list(port.shape)).replace("None", "?")
