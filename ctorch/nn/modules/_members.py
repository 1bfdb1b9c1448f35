"""The tables of a module's parameters, buffers and children."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, MutableMapping
from typing import Any, TypeVar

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
        # Tied to the owner's copy here, since a subclass may replace `Module.__setstate__`.
        return Members, (self._owner(), {}), None, None, iter(self.items())

    def _attributes(self) -> dict[str, Any]:
        return getattr(self._owner(), "__dict__", {})

    # The methods of dict itself would bypass the two above.
    clear = MutableMapping.clear
    pop = MutableMapping.pop
    popitem = MutableMapping.popitem
    setdefault = MutableMapping.setdefault
    update = MutableMapping.update
