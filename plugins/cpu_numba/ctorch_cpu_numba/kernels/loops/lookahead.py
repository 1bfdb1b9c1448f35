"""Software prefetching of a kernel's next block, spread over the arithmetic of the current one.

Copying from beyond the L2 cache leaves the arithmetic units idle, and a burst of prefetches stalls
just as the copy would. So addresses are queued, and each iteration of a product's loop prefetches a
few.
"""

from collections.abc import Callable
from typing import NamedTuple

from ...codegen.control import loop
from ...codegen.simd import Simd, prefetch
from ...codegen.values import (
    BYTE,
    INT64,
    Index,
    Pointer,
    Value,
    maximum,
    minimum,
    select,
    stack,
    staged,
)
from ...runtime.layout import LINE_BYTES

CAPACITY = 4096  # The queue holds this many cache lines, and drops any more.
MOST_TAKEN = 128  # `take` removes at most this many lines. It must be a power of two.
PADDING = MOST_TAKEN + 16  # This many harmless addresses follow the last entry.
NEXT, END, ENTRIES = range(3)
WORDS = Simd(8, 8, 0)


class Lookahead(NamedTuple):
    """This is a queue, on the kernel's stack, of the cache lines that are to be prefetched."""

    memory: Pointer

    @classmethod
    def empty(cls) -> "Lookahead":
        queue = cls(stack(INT64, ENTRIES + CAPACITY + PADDING))
        queue.clear()
        return queue

    def clear(self) -> None:
        self.memory[NEXT] = ENTRIES
        self._end_at(staged(ENTRIES))

    def add(self, origin: Pointer, length: Index, rows: Index = 1, pitch: Index = 0) -> None:
        """Queue `rows` rows of `length` elements, which start `pitch` elements apart."""
        start, line_offsets = self.memory[END], WORDS.positions(element=INT64) * LINE_BYTES
        size, pitch_bytes = ((origin + each).address - origin.address for each in (length, pitch))
        lines = ((origin.address & (LINE_BYTES - 1)) + size + LINE_BYTES - 1) // LINE_BYTES
        room = ENTRIES + CAPACITY + 1 - start
        lines = minimum(maximum(lines, 1), room)
        rows = select(size > 0, maximum(minimum(room // lines, rows), 0), 0)
        for row in loop(rows):
            for line in loop(lines, step=WORDS.lanes):
                first = origin.address + row * pitch_bytes + line * LINE_BYTES
                WORDS.store(self.memory + start + row * lines + line, line_offsets + first)
        self._end_at(minimum(start + rows * lines, ENTRIES + CAPACITY))

    def take(self, count: Value) -> Callable[[Value, int], None]:
        """Dequeue `count` lines, and return a function that prefetches line `number + more`.

        `more` is a constant, which LLVM makes part of the address at no cost.
        """
        start = self.memory[NEXT]
        self.memory[NEXT] = minimum(start + minimum(count, MOST_TAKEN), self.memory[END])

        def fetch(number: Value, more: int) -> None:
            address = (self.memory + start + (number & (MOST_TAKEN - 1)))[more]
            prefetch(Pointer.at(address, BYTE), level=2)

        return fetch

    def _end_at(self, end: Value) -> None:
        self.memory[END] = end
        for entry in range(0, PADDING, WORDS.lanes):
            WORDS.store(self.memory + end + entry, self.memory.address.splat(WORDS.lanes))
