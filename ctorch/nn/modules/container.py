"""Modules that hold other modules, or parameters, by position or by key."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules._printing import outline
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Parameter

__all__ = ["Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"]


def _position(container: Any, index: int, extra: int = 0) -> int:
    """Check `index` and make it non-negative. It may lie `extra` places past the last entry."""
    index, count = operator.index(index), len(container)
    if not -count <= index < count + extra:
        raise IndexError(f"{type(container).__name__}: index {index} is outside {count} entries")
    return index + count * (index < 0)


class _ModuleSequence(Module):
    """The list methods that `Sequential` and `ModuleList` share."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._sliced(list(self._modules.items())[index])
        return self._modules[self._name_at(index)]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        number = len(self)
        while str(number) in self._modules:  # a slice keeps its layers' numbers
            number += 1
        self.add_module(str(number), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add several modules at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before position `index`, and number the entries anew."""
        position = _position(self, index, extra=1)
        modules = list(self.append(module))
        modules.insert(position, modules.pop())
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return the entry at the position or slice `key`, and number the rest anew."""
        entry = self[key]
        del self[key]
        return entry

    def _name_at(self, index: int) -> str:
        return list(self._modules)[_position(self, index)]

    def _renumber(self, modules: list[Module]) -> None:
        self._modules.clear()
        for number, module in enumerate(modules):
            self.add_module(str(number), module)

    def _sliced(self, entries: list[tuple[str, Any]]) -> Module:
        return Sequential(OrderedDict(entries))


class Sequential(_ModuleSequence):
    """Modules applied one after another, each to the result of the one before.

    Give the modules as separate arguments, or one `OrderedDict` to name them. It can be indexed and
    sliced, and has `append`, `extend`, `insert` and `pop`.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            self._renumber(list(args))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)


class ModuleList(_ModuleSequence):
    """A list whose modules are registered.

    It starts with `modules`, can be indexed and sliced, and has `append`, `extend`, `insert` and
    `pop`. It cannot be called: loop over it in `forward`.
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def __repr__(self) -> str:
        lines, start = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            last = start + count - 1
            lines.append(
                (f"{start}-{last}", f"{count} x {text}") if count > 1 else (f"{start}", text)
            )
            start += count
        return outline(type(self).__name__, "", lines)

    def _sliced(self, entries: list[tuple[str, Any]]) -> Module:
        return ModuleList(module for _, module in entries)


class _MemberDict(Module):
    """The dict methods that `ModuleDict` and `ParameterDict` share."""

    def _table(self) -> dict[str, Any]:
        return self._modules

    def __len__(self) -> int:
        return len(self._table())

    def __iter__(self) -> Iterator[str]:
        return iter(self._table())

    def __contains__(self, key: str) -> bool:
        return key in self._table()

    def __getitem__(self, key: str) -> Any:
        return self._table()[key]

    def __setitem__(self, key: str, module: Any) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._table()[key]

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._table().keys()

    def values(self) -> ValuesView[Any]:
        """The entries."""
        return self._table().values()

    def items(self) -> ItemsView[str, Any]:
        """The names with their entries."""
        return self._table().items()

    def pop(self, key: str) -> Any:
        """Remove and return the entry called `key`."""
        return self._table().pop(key)

    def clear(self) -> None:
        """Remove every entry."""
        self._table().clear()

    def update(self, entries: Any) -> None:
        """Add the entries of a mapping, or of a sequence of pairs."""
        for key, entry in dict(entries).items():
            self[key] = entry


class ModuleDict(_MemberDict):
    """A dict whose modules are registered, and are also attributes.

    `modules` is a mapping from names to modules, or a sequence of such pairs. It has a dict's
    `keys`, `values`, `items`, `update`, `pop` and `clear`.
    """

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)


def _as_parameter(value: Any) -> Any:
    is_plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
    return Parameter(value) if is_plain else value


class ParameterDict(_MemberDict):
    """A dict whose tensors are registered as parameters.

    `parameters` is a mapping from names to tensors, or a sequence of such pairs. A plain tensor is
    wrapped in a `Parameter`. It has the methods of `ModuleDict` too.
    """

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def _table(self) -> dict[str, Any]:
        return self._parameters

    def __setitem__(self, key: str, value: Tensor | None) -> None:
        self.register_parameter(key, _as_parameter(value))

    def get(self, key: str, default: Any = None) -> Any:
        """The entry called `key`, or `default`."""
        return self._parameters.get(key, default)

    def update(self, entries: Any) -> None:
        """Add the entries of a mapping or a sequence of pairs; a plain dict's in sorted order."""
        super().update(sorted(entries.items()) if type(entries) is dict else entries)

    def extra_repr(self) -> str:
        return _parameter_lines(self)


class ParameterList(Module):
    """A list whose tensors are registered as parameters.

    It starts with the tensors in `values`. A plain tensor is wrapped in a `Parameter`.
    """

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return ParameterList(list(self)[index])
        return self._parameters[str(_position(self, index))]

    def __setitem__(self, index: int, value: Tensor) -> None:
        self.register_parameter(str(_position(self, index)), _as_parameter(value))

    def __iadd__(self, values: Iterable[Tensor]) -> Self:
        return self.extend(values)

    def append(self, value: Tensor) -> Self:
        """Add a parameter at the end."""
        self.register_parameter(str(len(self)), _as_parameter(value))
        return self

    def extend(self, values: Iterable[Tensor]) -> Self:
        """Add several parameters at the end."""
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: expected several tensors; put this one in a list")
        for value in list(values):
            self.append(value)
        return self

    def extra_repr(self) -> str:
        return _parameter_lines(self)


def _parameter_lines(container: Module) -> str:
    return "\n".join(
        f"  ({name}): Parameter containing: [{each.dtype} of size {'x'.join(map(str, each.shape))}]"
        for name, each in container.named_parameters(remove_duplicate=False)
    )
