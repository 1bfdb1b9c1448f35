"""Which classes and functions a file may use: harmless ones, and those the caller vouches for."""

from __future__ import annotations

import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from ctorch.io._pickling.names import is_ours, public_names

# A class or function, alone or with the dotted name under which files refer to it.
Global: TypeAlias = Callable[..., Any] | tuple[Callable[..., Any], str]

_vouched: list[Global] = []


def latin1(text: str, encoding: str) -> bytes:
    return text.encode("latin1")


_HARMLESS = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    # Protocol 2, which PyTorch writes, spells the builtins and bytes as Python 2 did.
    "_codecs.encode": latin1,
    **{
        f"{module}.{kind.__name__}": kind
        for module in ("builtins", "__builtin__")
        for kind in (dict, tuple, set, frozenset, bytes, bytearray, complex)
    },
}


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Let `load` use these classes and functions from now on, even with `weights_only`.

    Each of `safe_globals` is a class or function, or a pair of one and the dotted name that files
    know it by.
    """
    _vouched.extend(safe_globals)


def get_safe_globals() -> list[Global]:
    """The classes and functions that have been added."""
    return list(dict.fromkeys(_vouched))


def clear_safe_globals() -> None:
    """Forget the classes and functions that have been added."""
    _vouched.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """Allow further classes and functions, as `add_safe_globals` does, within a `with` block."""
    added = list(safe_globals)
    add_safe_globals(added)
    try:
        yield
    finally:
        for each in added:
            if each in _vouched:
                _vouched.remove(each)


def _names_of(vouched: Global) -> list[str]:
    if isinstance(vouched, tuple):
        return [vouched[1]]
    public = public_names().get(id(vouched)) if is_ours(vouched) else None
    return [f"{vouched.__module__}.{vouched.__qualname__}", *filter(None, [public])]


class Gate:
    """Decides which classes and functions a file may use.

    It always may use those in `known` and `vouched`, which are by default the caller's own.
    """

    def __init__(
        self, known: Mapping[str, Any], weights_only: bool, vouched: Iterable[Global] = _vouched
    ) -> None:
        named = {
            name: each[0] if isinstance(each, tuple) else each
            for each in vouched
            for name in _names_of(each)
        }
        known = _HARMLESS | dict(known)
        self._allowed = named | known
        self._known_ids = set(map(id, known.values()))
        self._vouched_ids = set(map(id, named.values())) - self._known_ids
        self._weights_only = weights_only

    def allows(self, name: str) -> bool:
        """Whether a file may use `name` even if it is not trusted."""
        return name in self._allowed

    def find(self, name: str, importer: Callable[[], Any]) -> Any:
        """What `name` stands for. Only a trusted file gets as far as `importer`."""
        if name in self._allowed:
            return self._allowed[name]
        if self._weights_only:
            raise pickle.UnpicklingError(
                f"load: the file needs {name:.200}, and so would run code. If you trust the file, "
                "pass weights_only=False, or allow it with "
                f"ctorch.serialization.safe_globals([{name.removeprefix('__main__.'):.200}])"
            )
        return importer()

    def is_known(self, value: object) -> bool:
        return id(value) in self._known_ids

    def is_vouched(self, value: object) -> bool:
        return id(value) in self._vouched_ids
