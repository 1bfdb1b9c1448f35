"""Settings that layers take either as one integer or as one per dimension."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

__all__ = ["consume_prefix_in_state_dict_if_present"]

Ints: TypeAlias = int | tuple[int, ...] | list[int]


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return partial(repeated, count=n)


# Custom layers import these five by name.
_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strip `prefix`, such as a wrapper's "module.", from the keys of `state_dict` in place."""
    for table in (state_dict, getattr(state_dict, "_metadata", {})):
        for key in [key for key in table if f"{key}.".startswith(prefix)]:
            table[key[len(prefix) :]] = table.pop(key)
