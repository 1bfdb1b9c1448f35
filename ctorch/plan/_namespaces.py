"""Where Python keeps names, seen as dicts that can be read and changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import partial
from types import CellType
from typing import Any

ABSENT = object()


class Namespace(MutableMapping[str, Any]):
    """Some names of a holder. They need not be assigned yet."""

    def __init__(self, holder: Any, names: Iterable[str]) -> None:
        self._holder, self._names = holder, sorted(names)

    def reader(self, name: str) -> Callable[[], Any]:
        """The quickest way to the name's value, or to `ABSENT`."""
        return partial(getattr, self._holder, name, ABSENT)

    def __getitem__(self, name: str) -> Any:
        if (value := self.reader(name)()) is ABSENT:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._holder, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._holder, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._names if self.reader(name)() is not ABSENT)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Globals(Namespace):
    """Of a module's dict. The other names there may belong to other threads."""

    def reader(self, name: str) -> Callable[[], Any]:
        return partial(self._holder.get, name, ABSENT)

    def __setitem__(self, name: str, value: Any) -> None:
        self._holder[name] = value

    def __delitem__(self, name: str) -> None:
        del self._holder[name]


class ClassAttributes(Namespace):
    """Of one class, without its bases and with descriptors as they are."""

    def reader(self, name: str) -> Callable[[], Any]:
        return partial(vars(self._holder).get, name, ABSENT)


class Cells(Namespace):
    """Of a closure, given as its cells by name."""

    def reader(self, name: str) -> Callable[[], Any]:
        return partial(_contents, self._holder[name])

    def __setitem__(self, name: str, value: Any) -> None:
        self._holder[name].cell_contents = value

    def __delitem__(self, name: str) -> None:
        del self._holder[name].cell_contents


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def reader(mapping: Mapping[Any, Any], key: Any) -> Callable[[], Any]:
    """A quick way to an entry, or to `ABSENT`. It bypasses what a subclass of dict overrides."""
    if isinstance(mapping, Namespace):
        return mapping.reader(key)
    get = dict.get.__get__(mapping) if isinstance(mapping, dict) else mapping.get
    return partial(get, key, ABSENT)
