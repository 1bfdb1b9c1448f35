"""The blocks of memory behind tensors: finding them all, and following them until they die."""

from __future__ import annotations

import atexit
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from functools import partial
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
        # By device, the starts and ends of disjoint ranges, in turn and in ascending order.
        self._bounds: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, block: Block) -> int:
        """Cover `block`, and return how many of its bytes were not covered before."""
        if block.address is None or not block.nbytes:
            return block.nbytes
        bounds, start, end = self._bounds[block.device], block.address, block.address + block.nbytes
        first, last = bisect_left(bounds, start), bisect_right(bounds, end)
        points = [start, *bounds[first:last], end][first % 2 :]
        bounds[first:last] = [start][first % 2 :] + [end][last % 2 :]
        return sum(high - low for low, high in zip(points[::2], points[1::2], strict=False))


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
        atexit.register(self._entries.clear)  # or the callbacks would outlive the modules

    def __contains__(self, block: Block) -> bool:
        return block.identity in self._entries

    def add(self, block: Block, origin: Origin | None) -> None:
        freed = partial(self._remove, block.identity, block.device, block.nbytes)
        self._entries[block.identity] = _Entry(ref(block.owner, freed), origin)
        self.allocated[block.device] += block.nbytes

    def add_live_blocks(self) -> None:
        for block in live_blocks():
            if block not in self:
                self.add(block, None)

    def origin_of(self, block: Block | None) -> Origin | None:
        entry = block and self._entries.get(block.identity)
        return entry.origin if entry else None

    def _remove(self, identity: Hashable, device: str, nbytes: int, _: object) -> None:
        self._entries.pop(identity, None)
        self.allocated[device] -= nbytes
        self.charge(device, -nbytes)

    def charge(self, device: str, nbytes: int) -> None:
        """Count an allocation, or a release, towards the innermost open event."""
        if (event := timeline.current) is None:
            return
        if device == HOST.type:
            event.self_cpu_memory_usage += nbytes
        else:
            event.self_device_memory_usage += nbytes


ledger = Ledger()
