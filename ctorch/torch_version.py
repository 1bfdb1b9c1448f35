"""The type of `__version__`."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

__all__ = ["TorchVersion"]

_Comparable: TypeAlias = str | tuple[int, ...]


def _release(version: object) -> tuple[int, ...] | None:
    """The leading numbers of a version, without final zeros. None if `version` is not one."""
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    match = re.match(r"v?(\d+(?:\.\d+)*)", text)
    return match and tuple(map(int, re.sub(r"(\.0+)+$", "", match[1]).split(".")))


class TorchVersion(str):
    """A string that is ordered by its numbers, against strings and against tuples like (2, 1)."""

    __slots__ = ()
    __hash__ = str.__hash__

    def _pair(self, other: object) -> tuple[Any, Any]:
        theirs = _release(other)
        return (str(self), other) if theirs is None else (_release(self), theirs)

    def __eq__(self, other: object) -> bool:
        ours, theirs = self._pair(other) if isinstance(other, tuple) else (str(self), other)
        return ours == theirs

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: _Comparable) -> bool:
        ours, theirs = self._pair(other)
        return ours < theirs

    def __gt__(self, other: _Comparable) -> bool:
        ours, theirs = self._pair(other)
        return ours > theirs

    def __le__(self, other: _Comparable) -> bool:
        return not self > other

    def __ge__(self, other: _Comparable) -> bool:
        return not self < other
