"""Giving each large array of a plan a place in one block, from the lifetimes that a run shows.

A pool places an array without knowing of later ones, and so leaves gaps. Watching a run, rather
than reading the plan, also covers the copies and the scratch memory within a kernel.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count
from typing import Any, TypeAlias

from cupy.cuda import MemoryPointer, UnownedMemory, get_allocator, using_allocator

from ctorch.plan import passes
from ctorch_cuda_cupy.runtime import memory

# The node's position, the bytes, and how often the node has asked for that many.
Request: TypeAlias = tuple[int, int, int]

_ALIGNMENT = 512  # bytes, as in CuPy's pools


class _Lease:
    """Keeps `block` alive, and calls `end` once nothing uses its part of that."""

    def __init__(self, block: Any, end: Callable[[], object]) -> None:
        self._block, self._end = block, end

    def __del__(self) -> None:
        self._end()


def _leased(block: Any, offset: int, nbytes: int, end: Callable[[], object]) -> Any:
    part = UnownedMemory(block.ptr + offset, nbytes, _Lease(block, end), block.device_id)
    return MemoryPointer(part, 0)


class _Run:
    """Names the requests of a run, so that another run's can be matched with them."""

    def __init__(self) -> None:
        self._node, self._asked = 0, Counter[tuple[int, int]]()

    def next_node(self) -> None:
        self._node += 1

    def _request(self, nbytes: int) -> Request:
        self._asked[self._node, nbytes] += 1
        return self._node, nbytes, self._asked[self._node, nbytes]


class Rehearsal(_Run):
    """An allocator that passes requests to the current one, and notes how long large ones live."""

    def __init__(self) -> None:
        super().__init__()
        self.lender = get_allocator()
        self._clock = count()
        self._starts, self._ends = dict[Request, int](), dict[Request, int]()

    def __call__(self, nbytes: int) -> Any:
        block = memory.allocate_with(self.lender, nbytes)
        if nbytes <= memory.MOST_SMALL_BYTES:
            return block
        request = self._request(nbytes)
        self._starts[request] = next(self._clock)
        return _leased(block, 0, nbytes, lambda: self._ends.setdefault(request, next(self._clock)))

    def places(self) -> tuple[dict[Request, int], int]:
        """Each request's offset in a workspace, and the size of that."""
        lifetimes = {
            request: passes.Lifetime(request[1], start, self._ends.get(request, sys.maxsize))
            for request, start in self._starts.items()
        }
        return passes.assign_offsets(lifetimes, _ALIGNMENT)


def unrehearsed() -> AbstractContextManager[None]:
    """For allocations that later runs will not repeat."""
    allocator = get_allocator()
    return using_allocator(allocator.lender if type(allocator) is Rehearsal else allocator)


class Workspace(_Run):
    """Hands out the places that a rehearsal found. A run that strays from it is still safe."""

    def __init__(self, offsets: dict[Request, int], nbytes: int) -> None:
        super().__init__()
        self.nbytes = nbytes
        self._offsets = offsets
        self._taken: dict[int, int] = {}  # the end of each part in use, by its start

    def take(self, block: Any, nbytes: int) -> Any:
        """A part of `block`, or None if the request is new or its place is still in use."""
        if (start := self._offsets.get(self._request(nbytes))) is None:
            return None
        taken, end = self._taken, start + nbytes
        if any(first < end and start < last for first, last in taken.copy().items()):
            return None
        taken[start] = end
        return _leased(block, start, nbytes, lambda: taken.pop(start))
