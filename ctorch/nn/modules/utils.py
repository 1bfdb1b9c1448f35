"""Settings that layers take either as one integer or as one per dimension."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

__all__: list[str] = []

Ints: TypeAlias = int | tuple[int, ...] | list[int]


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return partial(repeated, count=n)


# Custom layers import these five by name.
_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))
