"""Arrays in a device's buffers, and the pool that those buffers come from."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.dispatch.contract import HostArray, OutOfMemoryError
from ctorch.dispatch.dtypes import dtype as DType
from ctorch.dispatch.dtypes import int16, int32, int64, uint8
from ctorch.dispatch.spec import Shape, Spec, dense_strides, memory_order, span

if TYPE_CHECKING:
    from ctorch.dispatch.source.queue import Queue

_SMALLEST_BLOCK = 256
_SPARE_BYTES = 64 << 20
_BITS = {each.itemsize: each for each in (uint8, int16, int32, int64)}


class Layout(NamedTuple):
    """Where an array's elements lie in its buffer. Strides and the offset count elements."""

    shape: Shape
    dtype: DType
    strides: Shape
    offset: int = 0

    @staticmethod
    def dense(shape: Shape, dtype: DType, order: Shape | None = None) -> Layout:
        return Layout(tuple(shape), dtype, dense_strides(shape, order))

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.strides)

    @property
    def order(self) -> Shape:
        return memory_order(self.shape, self.strides)

    @property
    def end(self) -> int:
        """The bytes from the start of the buffer to the end of the last element."""
        return (self.offset + span(self.shape, self.strides)) * self.dtype.itemsize

    @property
    def bits(self) -> Layout:
        """The same elements as integers, so that one kernel moves all dtypes of a size."""
        return self._replace(dtype=_BITS[self.dtype.itemsize])

    def walked(self, shape: Shape, strides: Shape) -> Layout:
        """Other steps from the same first element."""
        return Layout(shape, self.dtype, strides, self.offset)

    def broadcast_strides(self, shape: Shape) -> Shape:
        """The strides along the dimensions of `shape`, which this layout broadcasts to."""
        own = [0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True)]
        return tuple(([0] * len(shape) + own)[len(own) :])


class Block:
    """A buffer, which goes back to its pool when the last array in it is gone."""

    __slots__ = ("buffer", "nbytes", "used_bytes", "pool", "is_reusable", "__weakref__")

    def __init__(
        self, buffer: Any, nbytes: int, used_bytes: int, pool: Pool, is_reusable: bool
    ) -> None:
        self.buffer, self.nbytes, self.used_bytes = buffer, nbytes, used_bytes
        self.pool, self.is_reusable = pool, is_reusable

    def __del__(self) -> None:
        # This may interrupt the pool's own code, or run in a forked child, so it only takes note.
        self.pool.returned.append((self.buffer, self.nbytes, self.is_reusable))


class SourceArray:
    """The handle of a `SourceBackend`: a strided view of one of its buffers."""

    __slots__ = ("block", "layout", "shape")

    def __init__(self, block: Block, layout: Layout) -> None:
        self.block, self.layout, self.shape = block, layout, layout.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.layout.dtype

    @property
    def strides(self) -> Shape:
        """The distance between neighbours along each dimension, in elements."""
        return self.layout.strides

    @property
    def offset(self) -> int:
        """How many elements of the buffer come before the first of this array."""
        return self.layout.offset

    @property
    def buffer(self) -> Any:
        """What `allocate` or `upload` returned. Reading this launches any work that was held."""
        self.block.pool.queue.flush()
        return self.block.buffer

    def overlaps(self, other: SourceArray) -> bool:
        """Whether the two may have an element in common."""
        mine, theirs = self.layout, other.layout
        return (
            self.block is other.block
            and mine.offset * mine.dtype.itemsize < theirs.end
            and theirs.offset * theirs.dtype.itemsize < mine.end
        )


class Pool:
    """Keeps freed buffers by size. Work runs in order, so a buffer can be used again at once."""

    def __init__(self, queue: Queue, largest_bytes: int) -> None:
        self.queue = queue
        self.returned: deque[tuple[Any, int, bool]] = deque()
        self.allocated = self.peak_allocated = self.reserved = self.peak_reserved = 0
        self._largest_bytes = largest_bytes
        self._idle: defaultdict[int, list[Any]] = defaultdict(list)

    def take(self, nbytes: int) -> Block:
        """A block of at least `nbytes` unset bytes."""
        # Eight sizes to each doubling waste at most an eighth.
        unit = max(_SMALLEST_BLOCK, 1 << max(nbytes.bit_length() - 4, 0))
        size = max(-(-nbytes // unit), 1) * unit
        with self.queue.lock:
            self.collect()
            if idle := self._idle.get(size):
                return self._lend(idle.pop(), size, nbytes, is_reusable=True)
            buffer = self._reserve(size, lambda: self.queue.driver.allocate(size))
            return self._lend(buffer, size, nbytes, is_reusable=True)

    def upload(self, data: HostArray, *, is_counted: bool = True) -> Block:
        """A block that holds these bytes."""
        size = data.nbytes if is_counted else 0
        with self.queue.lock:
            self.collect()
            buffer = self._reserve(size, lambda: self.queue.driver.upload(data))
            return self._lend(buffer, size, size, is_reusable=False)

    def collect(self) -> None:
        """Take back the blocks that are gone. The caller holds the queue's lock."""
        while self.returned:
            buffer, size, is_reusable = self.returned.popleft()
            self.allocated -= size
            if is_reusable:
                self._idle[size].append(buffer)
            else:
                self._free(buffer, size)

    def release(self) -> None:
        """Give every idle buffer back to the driver."""
        with self.queue.lock:
            self.collect()
            while self._idle:
                size, buffers = self._idle.popitem()
                for buffer in buffers:
                    self._free(buffer, size)
            self.queue.wait()

    def _reserve(self, size: int, make: Callable[[], Any]) -> Any:
        if size > self._largest_bytes:
            raise OutOfMemoryError(
                f"a tensor of {size} bytes is more than the {self._largest_bytes} that this device "
                "can index; use a smaller batch or model"
            )
        # Sizes that keep changing would otherwise fill the device with buffers that fit nothing.
        if self.reserved > 2 * self.peak_allocated + _SPARE_BYTES:
            self.release()
        try:
            buffer = make()
        except MemoryError:
            self.release()
            try:
                buffer = make()
            except MemoryError as error:
                raise OutOfMemoryError(
                    f"the device has no room for {size} more bytes, with {self.allocated} in use "
                    f"({error}); use a smaller batch or model"
                ) from None
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return buffer

    def _lend(self, buffer: Any, size: int, used_bytes: int, *, is_reusable: bool) -> Block:
        self.allocated += size
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        return Block(buffer, size, used_bytes, self, is_reusable)

    def _free(self, buffer: Any, size: int) -> None:
        self.reserved -= size
        self.queue.free(buffer)
