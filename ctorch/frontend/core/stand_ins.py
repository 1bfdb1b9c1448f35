"""Copies that stand in for views which a device or a plan cannot make.

A write to what a stand-in shows computes it again. A write to the stand-in itself is refused or,
for a conjugate, passed on. So it is never stale, and no write is lost.

Writes by NumPy or a DLPack peer cannot be seen. A stand-in for memory that they can reach is
*exposed*, and is computed again each time it is used.

A conjugate, or a view of one, has a *mirror*: the elements of the base that it shows. In PyTorch it
is that very memory with a flag, so whatever asks for its memory, or saves it, turns to the mirror.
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
from ctorch.frontend.core import deferral, handles, storage, strides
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
    is_flip: bool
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
    is_flip: bool = False,
) -> Tensor:
    """Make `copy`, which is `compute(source)`, follow later writes to `source`.

    `is_flip` says that `compute` conjugates complex numbers or negates real ones. Such a copy may
    be writable, and a write to it then sets `source` to `compute(copy)`.
    """
    copy._version_counter = counter = (StandInCounter if is_writable else ReadOnlyCounter)([0])
    writable = handles.wrap(copy._handle, copy._key)
    counter.stand_in = _StandIn(_untracked(source), compute, writable, ref(counter), is_flip)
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
        part = None if writes or tensor._key is not copy._key else mirror(tensor)
        if part is not None and not may_overlap_itself(tensor.shape, tensor.stride()):
            copy, source = handles.wrap(tensor._handle, tensor._key), part
        copy.copy_(stand_in.compute(source))


def computed_by(tensor: Tensor) -> Callable[[Tensor], Tensor] | None:
    """What computes the stand-in that `tensor` is or views; None for any other tensor."""
    stand_in = _behind(tensor)
    return stand_in.compute if stand_in else None


def is_flipped(tensor: Tensor) -> bool:
    """Whether `tensor` is or views the conjugate or the negative of a base."""
    stand_in = _behind(tensor)
    return stand_in is not None and stand_in.is_flip and not is_flipped(stand_in.source)


def mirror(tensor: Tensor) -> Tensor | None:
    """The view of a base whose conjugate `tensor` is, or whose negative if `tensor` is real.

    It has no history. There is none for other tensors, or where memory cannot be asked for.
    """
    stand_in = _behind(tensor)
    if not (stand_in and stand_in.is_flip and shows_memory(tensor) and tensor.numel()):
        return None
    copy, source = stand_in.copy, stand_in.source
    if _behind(source):  # as for the conjugate of a conjugate that a compiled function took
        return None
    own, whole, base = (storage.allocation_of("conj", each) for each in (tensor, copy, source))
    part, old, new = map(handles.spec_of, (tensor, copy, source))
    start = (own.offset - whole.offset) // part.dtype.itemsize
    if part.dtype is not old.dtype:
        steps = [step for size, step in zip(part.shape, part.strides, strict=True) if size > 1]
        is_imaginary = start % 2 and not any(step % 2 for step in steps)
        if not (is_imaginary and part.dtype is old.dtype.to_real()):
            return None
        old, new = strides.in_pairs(old), strides.in_pairs(new)
    place = strides.moved(part, start, old, new.strides)
    if place is None or own.owner is not whole.owner or base.offset % part.dtype.itemsize:
        return None
    view = storage.alias("conj", source, place[0], base.offset // part.dtype.itemsize + place[1])
    view._version_counter = source._version_counter
    return view


def in_base(caller: str, tensor: Tensor) -> Tensor:
    """`tensor`, or its mirror if it is a stand-in, for a `caller` that hands out raw memory."""
    if not (live and _behind(tensor) and tensor.numel()) or capturing.get():
        return tensor
    view = mirror(tensor)
    if view is None or any(
        size > 1 and one != other
        for size, one, other in zip(view.shape, view.stride(), tensor.stride(), strict=True)
    ):
        raise RuntimeError(
            f"{caller}: this view, such as the conjugate of a slice with gaps, is not laid out in "
            "the memory of its base; use the base, or a clone()"
        )
    return view


def shows_memory(tensor: Tensor) -> bool:
    """Whether `tensor` can be aliased freely. In a compiled function, that breaks the graph."""
    is_recorded = capturing.get() or deferral.compiling.get()
    is_plain = type(tensor._key) is not WrapperKey
    return not is_recorded and is_plain and tensor._key.backend.has_strided_views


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


def _behind(tensor: Tensor) -> _StandIn | None:
    return getattr(tensor._version_counter, "stand_in", None)


def _exposed_behind(tensor: Tensor) -> _StandIn | None:
    stand_in = _behind(tensor)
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
    memory = handles.wrap(handle, source._key)
    return storage.is_shared(memory) or storage.is_pointed_at(memory)


def _expose(stand_in: _StandIn) -> None:
    if not stand_in.is_exposed:
        stand_in.is_exposed, detour = True, Detour()
        deferral.live.append(detour)
        finalize(stand_in, deferral.live.remove, detour)


def _shows(source: Tensor, written: Tensor) -> bool:
    if WrapperKey in (type(source._key), type(written._key)):
        return source._version_counter is written._version_counter
    return storage.may_overlap(source, written)
