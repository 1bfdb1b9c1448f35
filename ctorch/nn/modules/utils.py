"""Settings that layers take either as one integer or as one per dimension."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

__all__: list[str] = []

Ints: TypeAlias = int | tuple[int, ...] | list[int]


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _pair(value: Any) -> tuple[Any, ...]:
    """Custom layers import it by this name."""
    return repeated(value, 2)
