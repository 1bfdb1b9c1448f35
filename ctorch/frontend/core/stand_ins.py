"""Copies that stand in for views which a device or a plan cannot make.

A write to what a stand-in shows computes it again. A write to the stand-in itself is refused or,
for a conjugate, passed on. So it is never stale, and no write is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING
from weakref import ref

from ctorch.frontend.core import handles
from ctorch.frontend.core.storage import may_overlap
from ctorch.frontend.core.wrappers import WrapperKey

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class StandInCounter(list[int]):
    """The version counter of a stand-in. All its aliases hold one, which keeps `stand_in` alive."""

    stand_in: _StandIn | None = None


class ReadOnlyCounter(StandInCounter):
    """That of a stand-in which refuses writes. Any other must be its own inverse."""


@dataclass
class _StandIn:
    source: Tensor
    compute: Callable[[Tensor], Tensor]
    copy: Tensor
    counter: ref[StandInCounter]


# Oldest first. A plain dict, because every write tests whether it is empty.
live: dict[int, ref[_StandIn]] = {}
_numbers = count()
_is_paused = ContextVar("is_paused", default=False)


def standing_in(
    copy: Tensor, source: Tensor, compute: Callable[[Tensor], Tensor], *, is_writable: bool = False
) -> Tensor:
    """Make `copy`, which is `compute(source)`, follow later writes to `source`.

    With `is_writable`, a write to `copy` sets `source` to `compute(copy)`.
    """
    copy._version_counter = counter = (StandInCounter if is_writable else ReadOnlyCounter)([0])
    writable = handles.wrap(copy._handle, copy._key)
    counter.stand_in = _StandIn(_untracked(source), compute, writable, ref(counter))
    number, entries = next(_numbers), live
    live[number] = ref(counter.stand_in, lambda _: entries.pop(number))
    return copy


def computed_by(tensor: Tensor) -> Callable[[Tensor], Tensor] | None:
    """What computes the stand-in that `tensor` is or views; None for any other tensor."""
    counter = tensor._version_counter
    return (
        counter.stand_in.compute
        if isinstance(counter, StandInCounter) and counter.stand_in
        else None
    )


def separate_counter(counter: handles.VersionCounter) -> handles.VersionCounter:
    """A new version counter for the memory that `counter` belongs to."""
    if not isinstance(counter, StandInCounter):
        return [0]
    separate = type(counter)([0])
    separate.stand_in = counter.stand_in
    return separate


def refresh(written: Iterable[Tensor]) -> None:
    """Bring the stand-ins for views of the `written` tensors up to date."""
    if _is_paused.get():
        return
    changed = list(written)
    with paused():
        for tensor in changed:  # which grows, as a source may be a stand-in too
            if type(own := tensor._version_counter) is StandInCounter and own.stand_in:
                changed.append(own.stand_in.source.copy_(own.stand_in.compute(own.stand_in.copy)))
        for entry in list(live.values()):
            each = entry()
            if each and any(_shows(each.source, tensor) for tensor in changed):
                each.copy.copy_(each.compute(each.source))
                if counter := each.counter():
                    counter[0] += 1
                changed.append(handles.wrap(each.copy._handle, each.copy._key, counter))


@contextmanager
def paused() -> Iterator[None]:
    """Writes in this block refresh no stand-in."""
    token = _is_paused.set(True)
    try:
        yield
    finally:
        _is_paused.reset(token)


def _untracked(tensor: Tensor) -> Tensor:
    """Not `detach`, which would take a wrapper's parts out of the graph."""
    return handles.wrap(tensor._handle, tensor._key, tensor._version_counter)


def _shows(source: Tensor, written: Tensor) -> bool:
    if WrapperKey in (type(source._key), type(written._key)):
        return source._version_counter is written._version_counter
    return may_overlap(source, written)
