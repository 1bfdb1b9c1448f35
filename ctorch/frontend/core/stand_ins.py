"""Copies that stand in for views which a device or a plan cannot make.

A write to what a stand-in shows computes it again. A write to the stand-in itself is refused or,
for a conjugate, passed on. So it is never stale, and no write is lost.

Writes by NumPy or a DLPack peer cannot be seen. A stand-in for memory that they can reach is
*exposed*, and is computed again each time it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING
from weakref import finalize, ref

from ctorch.dispatch import Handle
from ctorch.dispatch.registry import Key
from ctorch.dispatch.spec import may_overlap_itself
from ctorch.frontend.core import deferral, handles, storage
from ctorch.frontend.core.modes import capturing, uncaptured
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
    is_pointwise: bool
    is_exposed: bool = False


class Detour:
    """A watcher that waits for nothing. While one is live, every op calls `catch_up`."""

    def settle(self, handle: Handle, key: Key, writes: bool) -> None:
        """Do nothing."""


# Oldest first. A plain dict, because every write tests whether it is empty.
live: dict[int, ref[_StandIn]] = {}
_numbers = count()
_is_paused = ContextVar("is_paused", default=False)


def standing_in(
    copy: Tensor,
    source: Tensor,
    compute: Callable[[Tensor], Tensor],
    *,
    is_writable: bool = False,
    is_pointwise: bool = False,
) -> Tensor:
    """Make `copy`, which is `compute(source)`, follow later writes to `source`.

    With `is_writable`, a write to `copy` sets `source` to `compute(copy)`.
    """
    copy._version_counter = counter = (StandInCounter if is_writable else ReadOnlyCounter)([0])
    writable = handles.wrap(copy._handle, copy._key)
    counter.stand_in = _StandIn(_untracked(source), compute, writable, ref(counter), is_pointwise)
    number, entries = next(_numbers), live
    live[number] = ref(counter.stand_in, lambda _: entries.pop(number))
    if not capturing.get() and _is_in_reach(source):
        _expose(counter.stand_in)
    return copy


def expose(lent: Tensor) -> None:
    """Note that the memory of `lent` may from now on be written to unseen."""
    for entry in list(live.values()):
        if (each := entry()) is None or type(each.source._key) is WrapperKey:
            continue
        if _exposed_behind(each.source) or _shows(each.source, lent):
            _expose(each)


def catch_up(tensor: Tensor, *, writes: bool = False) -> None:
    """Compute `tensor` again if it is, or views, an exposed stand-in."""
    if (stand_in := _exposed_behind(tensor)) is None or _is_paused.get():
        return
    copy, source = stand_in.copy, stand_in.source
    catch_up(source, writes=writes)
    with paused(), uncaptured() if capturing.get() else nullcontext():
        # A write is passed on in full, so all must be current. A read needs only its own part.
        if not writes and _has_part_like(stand_in, tensor):
            spec, start = handles.spec_of(tensor), storage.storage_offset(tensor)
            start += storage.storage_offset(source) - storage.storage_offset(copy)
            if not may_overlap_itself(spec.shape, spec.strides):
                copy = handles.wrap(tensor._handle, tensor._key)
                source = storage.alias("conj", source, spec, start)
        copy.copy_(stand_in.compute(source))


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


def after_write(tensor: Tensor) -> None:
    """Tell autograd, plans and stand-ins that the memory of `tensor` has changed.

    Whatever writes to a tensor without going through `calls.call` ends with this.
    """
    tensor._version_counter[0] += 1
    if storage.stamps:
        storage.note_write(tensor._handle)
    if live:
        refresh([tensor])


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


def _exposed_behind(tensor: Tensor) -> _StandIn | None:
    stand_in: _StandIn | None = getattr(tensor._version_counter, "stand_in", None)
    return stand_in if stand_in and stand_in.is_exposed else None


def _is_in_reach(source: Tensor) -> bool:
    """Whether another library can change the values of `source`."""
    if _exposed_behind(source):
        return True
    handle = source._handle
    while type(handle) is deferral.Pending:
        handle = handle.base
    if handle is None or type(source._key) is WrapperKey or not source._key.backend.holds_values:
        return False
    return storage.is_shared(handles.wrap(handle, source._key))


def _expose(stand_in: _StandIn) -> None:
    if not stand_in.is_exposed:
        stand_in.is_exposed, detour = True, Detour()
        deferral.live.append(detour)
        finalize(stand_in, deferral.live.remove, detour)


def _has_part_like(stand_in: _StandIn, part: Tensor) -> bool:
    """Whether the source has a view that lies in it as `part` lies in the copy."""
    return (
        stand_in.is_pointwise
        and part._key is stand_in.source._key
        and part._key.backend.has_strided_views
        and deferral.compiling.get() is None  # where asking for the memory would break the graph
        and stand_in.copy.stride() == stand_in.source.stride()
    )


def _shows(source: Tensor, written: Tensor) -> bool:
    if WrapperKey in (type(source._key), type(written._key)):
        return source._version_counter is written._version_counter
    return storage.may_overlap(source, written)
