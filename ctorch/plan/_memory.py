"""What is known of the memory behind a handle. Finding out costs as much as several ops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias
from weakref import ref

from ctorch.dispatch import Backend, Handle, Shape, Spec
from ctorch.dispatch.registry import Key

# An address space, and where some bytes start and end in it.
Span: TypeAlias = tuple[int, int, int]


@dataclass(slots=True)
class Memory:
    layout: tuple[Key, Shape, Shape]  # the key, the shape and the strides
    owner: int  # the same for any two handles that may overlap, unless one of them `is_foreign`
    is_foreign: bool  # whether another library may own it
    forgetter: object = None  # a weak reference, which takes this record out of `known`
    span: Span | None = None  # set by `span_of`


known: dict[int, Memory] = {}  # by the handle's id


def backend_of(key: Key) -> Backend:
    """The backend itself, even while a `WaitingBackend` has its place."""
    return getattr(key.backend, "unguarded", key.backend)


def learn(handle: Handle, key: Key) -> Memory:
    """The record of a handle that is not `known`."""
    backend = backend_of(key)
    if backend.has_strided_views:
        block = backend.allocation(handle)
        owner, is_foreign = id(block.owner), block.is_foreign
    else:
        owner, is_foreign = id(backend), bool(backend.dlpack_device_types)
    memory = Memory((key, handle.shape, backend.strides(handle)), owner, is_foreign)
    if type(handle).__weakrefoffset__:  # not every backend's handles allow weak references
        memory.forgetter = ref(handle, partial(known.pop, id(handle)))
        known[id(handle)] = memory
    return memory


def span_of(handle: Handle, memory: Memory) -> Span | None:
    """Where the elements of `handle` lie; None if its device cannot tell."""
    if memory.span is None:
        key, shape, strides = memory.layout
        backend = backend_of(key)
        space, start = id(key.device), backend.address(handle) if backend.holds_values else None
        if start is None and backend.has_strided_views:
            space, start = memory.owner, backend.allocation(handle).offset
        if start is not None:
            memory.span = space, start, start + Spec(shape, key.dtype, strides).span_bytes
    return memory.span


def written_overlaps(spans: Iterable[tuple[Span, bool]]) -> bool:
    """Whether a span that is marked as written shares a byte with another."""
    reach = written_reach = (0, 0)
    for (space, start, end), is_written in sorted(spans):
        if start == end:
            continue
        if (space, start) < (reach if is_written else written_reach):
            return True
        reach = max(reach, (space, end))
        written_reach = max(written_reach, (space, end)) if is_written else written_reach
    return False
