"""The tables of a module's parameters, buffers and children."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, MutableMapping
from typing import Any, Generic, TypeVar

Member = TypeVar("Member")


class Members(dict[str, Member], MutableMapping[str, Member]):
    """A dict whose entries are also attributes of `owner`.

    So `layer.weight` is an ordinary lookup, many times quicker than one through `__getattr__`,
    and code that edits `module._modules` directly still works. The owner is held weakly, so that
    a dropped model frees its memory without waiting for the cycle collector.
    """

    def __init__(self, owner: object, entries: Mapping[str, Member]) -> None:
        self._owner = weakref.ref(owner)
        self.update(entries)

    def __setitem__(self, name: str, member: Member) -> None:
        super().__setitem__(name, member)
        self._attributes()[name] = member

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._attributes().pop(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        # Files and copies hold a plain dict, which `Table` ties to its new owner.
        return dict, (), None, None, iter(self.items())

    def _attributes(self) -> dict[str, Any]:
        return getattr(self._owner(), "__dict__", {})

    # The methods of dict itself would bypass the two above.
    clear = MutableMapping.clear
    pop = MutableMapping.pop
    popitem = MutableMapping.popitem
    setdefault = MutableMapping.setdefault
    update = MutableMapping.update


class Table(Generic[Member]):
    """An attribute that always holds `Members` of its own module.

    A subclass's `__setstate__` or `__deepcopy__` may put any dict there, so reading checks.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: object, owner: type | None = None) -> Members[Member]:
        try:
            table = module.__dict__[self._name]
        except (AttributeError, KeyError):
            raise AttributeError(
                f"{type(module).__name__}: call super().__init__() first"
            ) from None
        if type(table) is not Members or table._owner() is not module:
            table = module.__dict__[self._name] = Members(module, table)
        return table

    def __set__(self, module: object, entries: Mapping[str, Member]) -> None:
        attributes = vars(module)
        for former in attributes.get(self._name, ()):
            attributes.pop(former, None)
        attributes[self._name] = Members(module, entries)
