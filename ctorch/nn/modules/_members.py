"""A quicker way to a layer's usual parameters and buffers."""

from __future__ import annotations

from typing import Any


class Shortcut:
    """A class attribute that finds the member of its name in one of a module's tables.

    `Module.__getattr__` finds it too, but only after Python has built an `AttributeError`, which
    shows in the call of a small layer (benchmarks/per_op.py).
    """

    def __init__(self, table: str = "_parameters") -> None:
        self._table = table

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        try:
            return module.__dict__[self._table][self._name]
        except KeyError:
            raise AttributeError(self._name) from None
