"""Optimizers and files. The header documents each function."""

from __future__ import annotations

import inspect
from collections.abc import Mapping

from ctorch import io, optim
from ctorch._capi.boundary import (
    Out,
    Pointer,
    array_at,
    exported,
    give,
    new_handle,
    options_at,
    release,
    tensors_at,
    text_at,
)
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.tensor import Tensor
from ctorch.optim import Optimizer

_OPTIMIZERS = {
    name: kind
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and issubclass(kind, Optimizer) and kind is not Optimizer
}


@exported
def optimizer_create(
    name: str,
    parameters: Pointer,
    parameter_count: int,
    options: Pointer,
    option_count: int,
    optimizer: Out,
) -> None:
    if name not in _OPTIMIZERS:
        raise ValueError(f"there is no optimizer {name!r}; choose from {', '.join(_OPTIMIZERS)}")
    tensors = tensors_at(parameters, parameter_count, "parameters")
    optimizer[0] = new_handle(_OPTIMIZERS[name](tensors, **options_at(options, option_count)))


@exported
def optimizer_set_options(optimizer: Optimizer, options: Pointer, option_count: int) -> None:
    changes = options_at(options, option_count)
    if "params" in changes:
        raise TypeError("the parameters cannot be changed; create another optimizer")
    (group,) = optimizer.param_groups
    kind = type(optimizer)
    current = {name: group[name] for name in inspect.signature(kind).parameters if name in group}
    kind(**current | changes)  # its constructor checks the names and values
    group.update(changes)


@exported
def optimizer_zero_grad(optimizer: Optimizer) -> None:
    optimizer.zero_grad()


@exported
def optimizer_step(optimizer: Optimizer) -> None:
    optimizer.step()


@exported
def optimizer_save(optimizer: Optimizer, path: str) -> None:
    io.save(optimizer.state_dict(), path)


@exported
def optimizer_load(optimizer: Optimizer, path: str) -> None:
    state = io.load(path, HOST)
    groups = state.get("param_groups") if isinstance(state, Mapping) else None
    if not groups or not optimizer.defaults.keys() <= groups[0].keys():
        raise ValueError(
            f"{path} does not hold the state of the optimizer {type(optimizer).__name__}"
        )
    optimizer.load_state_dict(state)


@exported
def optimizer_release(optimizer: Pointer) -> None:
    release(Optimizer, optimizer, "optimizer")


@exported
def save(path: str, names: Pointer, tensors: Pointer, count: int) -> None:
    values = [each.detach() for each in tensors_at(tensors, count, "tensors")]
    keys = _names_at(names, count)
    if keys is not None and len(set(keys)) < count:
        raise ValueError(f"the names must differ, but they are {keys}")
    io.save(values[0] if keys is None else dict(zip(keys, values, strict=True)), path)


@exported
def load(path: str, device: str | None, names: Pointer, count: int, tensors: Pointer) -> None:
    keys, places = _names_at(names, count), array_at(tensors, count, "tensors")
    content = io.load(path, device)
    entries = content if isinstance(content, Mapping) else {None: content}
    found = {name: each for name, each in entries.items() if isinstance(each, Tensor)}
    wanted: list[str | None] = [None] if keys is None else [*keys]
    for key in wanted:
        if key not in found:
            held = ", ".join(map(_described, found)) or "no tensors at its top level"
            raise KeyError(f"{path} does not have {_described(key)}; it has {held}")
    give(places, [found[key] for key in wanted])


def _names_at(names: Pointer, count: int) -> list[str] | None:
    if not names and count == 1:
        return None
    pointers = enumerate(array_at(names, count, "names"))
    return [text_at(each, f"names[{index}]") for index, each in pointers]


def _described(key: object) -> str:
    return "one bare tensor" if key is None else repr(key)
