"""Copies that stand in for views which a device or a plan cannot make.

A write to a stand-in is refused, and a write to what it shows computes it again. So it is never
stale, and no write is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING
from weakref import ref

from ctorch.frontend.core import handles
from ctorch.frontend.core.storage import may_overlap

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class ReadOnlyCounter(list[int]):
    """The version counter of a stand-in. All its aliases hold one, which keeps `stand_in` alive."""

    stand_in: _StandIn | None = None


@dataclass
class _StandIn:
    source: Tensor
    compute: Callable[[Tensor], Tensor]
    copy: Tensor
    counter: ref[ReadOnlyCounter]


# Oldest first. A plain dict, because every write tests whether it is empty.
live: dict[int, ref[_StandIn]] = {}
_numbers = count()
_is_refreshing = ContextVar("is_refreshing", default=False)


def standing_in(copy: Tensor, source: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Make `copy`, which is `compute(source)`, follow later writes to `source`."""
    copy._version_counter = counter = ReadOnlyCounter([0])
    writable = handles.wrap(copy._handle, copy._key)
    counter.stand_in = _StandIn(source.detach(), compute, writable, ref(counter))
    number, entries = next(_numbers), live
    live[number] = ref(counter.stand_in, lambda _: entries.pop(number))
    return copy


def separate_counter(counter: handles.VersionCounter) -> handles.VersionCounter:
    """A new version counter for the memory that `counter` belongs to."""
    if not isinstance(counter, ReadOnlyCounter):
        return [0]
    separate = ReadOnlyCounter([0])
    separate.stand_in = counter.stand_in
    return separate


def refresh(written: Iterable[Tensor]) -> None:
    """Bring the stand-ins for views of the `written` tensors up to date."""
    if _is_refreshing.get():
        return
    changed = list(written)
    token = _is_refreshing.set(True)
    try:
        for entry in list(live.values()):
            each = entry()
            if each and any(may_overlap(each.source, tensor) for tensor in changed):
                each.copy.copy_(each.compute(each.source))
                if counter := each.counter():
                    counter[0] += 1
                changed.append(handles.wrap(each.copy._handle, each.copy._key, counter))
    finally:
        _is_refreshing.reset(token)
