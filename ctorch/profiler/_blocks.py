"""The blocks of memory behind tensors: finding them all, and following them until they die."""

from __future__ import annotations

import atexit
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable
from functools import partial
from threading import Lock
from typing import NamedTuple
from weakref import ref

from ctorch.dispatch import Handle
from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd.graph import Dropped, Packed, Saved
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.deferral import Pending
from ctorch.frontend.core.heap import instances
from ctorch.frontend.core.lines import Line
from ctorch.frontend.core.wrappers import WrapperKey
from ctorch.frontend.tensor import Tensor
from ctorch.profiler._timeline import timeline


class Block(NamedTuple):
    """One allocation, which any number of tensors may show."""

    identity: Hashable
    device: str
    nbytes: int
    owner: object
    address: int | None


def block_of(handle: Handle, key: Key) -> Block | None:
    """None for a handle that has no memory of its own, or whose device does not show it."""
    if type(key) is WrapperKey or type(handle) in (Pending, Dropped, Packed):
        return None
    backend = key.backend
    if not (backend.has_strided_views and backend.holds_values):
        return None
    owner, nbytes, offset, is_foreign = backend.allocation(handle)
    identity: Hashable = id(owner)
    if (address := backend.address(handle)) is not None:
        address -= offset
        if is_foreign:
            identity = address, nbytes  # the same memory may have been lent twice
    return Block(identity, str(key.device), nbytes, owner, address)


class Coverage:
    """The addresses that have been counted. Blocks lent by NumPy or DLPack may overlap others."""

    def __init__(self) -> None:
        # By device, ascending addresses, and how many blocks hold the bytes from each to the next.
        self._ranges: defaultdict[str, tuple[list[int], list[int]]] = defaultdict(
            lambda: ([0], [0])
        )

    def add(self, block: Block, count: int = 1) -> int:
        """Cover `block`, or with a `count` of -1 uncover it. Return the change in covered bytes."""
        if block.address is None or not block.nbytes:
            return count * block.nbytes
        bounds, depths = self._ranges[block.device]
        ends = []
        for address in block.address, block.address + block.nbytes:
            at = bisect_left(bounds, address)
            if bounds[at : at + 1] != [address]:
                bounds.insert(at, address)
                depths.insert(at, depths[at - 1])
            ends.append(at)
        change = 0
        for at in range(*ends):
            if 0 in (depths[at], depths[at] + count):
                change += count * (bounds[at + 1] - bounds[at])
            depths[at] += count
        for at in reversed(ends):
            if at and depths[at] == depths[at - 1]:
                del bounds[at], depths[at]
        return change


def block_behind(holder: Tensor | Saved) -> Block | None:
    """The block of a tensor, or of one that a graph has saved."""
    try:
        if type(holder) is Saved:
            return block_of(holder.handle, holder.key)
        return block_of(holder._handle, holder._key)  # type: ignore[union-attr]
    except AttributeError:  # it is still being built, or building it has failed
        return None


def live_blocks() -> Iterable[Block]:
    """Every block that a tensor or a graph holds, once."""
    blocks = filter(None, map(block_behind, instances(Tensor, Saved)))
    return {block.identity: block for block in blocks}.values()


class Origin(NamedTuple):
    """Where a block was made."""

    module: str
    line: Line


class _Entry(NamedTuple):
    alarm: ref[object]
    origin: Origin | None


class Ledger:
    """The blocks that have been seen while memory was tracked, and that are still alive."""

    def __init__(self) -> None:
        self.allocated: Counter[str] = Counter()  # by device
        self._entries: dict[Hashable, _Entry] = {}
        self._coverage = Coverage()
        self._changes: deque[tuple[Block, int]] = deque()
        self._is_counting = Lock()
        atexit.register(self._entries.clear)  # or the callbacks would outlive the modules

    def __contains__(self, block: Block) -> bool:
        return block.identity in self._entries

    def add(self, block: Block, origin: Origin | None) -> None:
        extent = block._replace(owner=None)
        freed = partial(self._remove, extent)
        self._entries[block.identity] = _Entry(ref(block.owner, freed), origin)
        self._count(extent, 1)

    def add_live_blocks(self) -> None:
        for block in live_blocks():
            if block not in self:
                self.add(block, None)

    def origin_of(self, block: Block | None) -> Origin | None:
        entry = block and self._entries.get(block.identity)
        return entry.origin if entry else None

    def _remove(self, block: Block, _: object) -> None:
        self._entries.pop(block.identity, None)
        self._count(block, -1)
        self.charge(block.device, -block.nbytes)

    def _count(self, block: Block, count: int) -> None:
        # A block can die in the middle of this, by a collection or in another thread.
        self._changes.append((block, count))
        while self._changes and self._is_counting.acquire(blocking=False):
            try:
                while self._changes:
                    block, count = self._changes.popleft()
                    self.allocated[block.device] += self._coverage.add(block, count)
            finally:
                self._is_counting.release()

    def charge(self, device: str, nbytes: int) -> None:
        """Count an allocation, or a release, towards the innermost open event."""
        if (event := timeline.current) is None:
            return
        if device == HOST.type:
            event.self_cpu_memory_usage += nbytes
        else:
            event.self_device_memory_usage += nbytes


ledger = Ledger()
