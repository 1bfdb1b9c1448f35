"""Fetches the data of a kernel's next stage while its arithmetic runs.

Copying from beyond the second-level cache leaves the arithmetic units idle, and a burst of
prefetches stalls as the copy would. So addresses are queued, and product loops issue a few a turn.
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

CAPACITY = 4096  # cache lines; more are dropped
MOST_TAKEN = 128  # at a time, a power of two
FILLER = MOST_TAKEN + 16  # harmless addresses that follow the last
NEXT, END, ENTRIES = range(3)
WORDS = Simd(8, 8, 0)


class Lookahead(NamedTuple):
    """A queue of cache lines on the stack, while staging."""

    memory: Pointer

    @classmethod
    def empty(cls) -> "Lookahead":
        queue = cls(stack(INT64, ENTRIES + CAPACITY + FILLER))
        queue.clear()
        return queue

    def clear(self) -> None:
        self.memory[NEXT] = ENTRIES
        self._end_at(staged(ENTRIES))

    def add(self, corner: Pointer, length: Index, rows: Index = 1, pitch: Index = 0) -> None:
        """Queue some rows of `length` elements."""
        start, leaps = self.memory[END], WORDS.positions(element=INT64) * LINE_BYTES
        size, pitch_bytes = ((corner + each).address - corner.address for each in (length, pitch))
        lines = ((corner.address & (LINE_BYTES - 1)) + size + LINE_BYTES - 1) // LINE_BYTES
        room = ENTRIES + CAPACITY + 1 - start
        lines = minimum(maximum(lines, 1), room)
        rows = select(size > 0, maximum(minimum(room // lines, rows), 0), 0)
        for row in loop(rows):
            for line in loop(lines, step=WORDS.lanes):
                first = corner.address + row * pitch_bytes + line * LINE_BYTES
                WORDS.store(self.memory + start + row * lines + line, leaps + first)
        self._end_at(minimum(start + rows * lines, ENTRIES + CAPACITY))

    def take(self, count: Value) -> Callable[[Value, int], None]:
        """A function that fetches one of the next `count` lines, by its number in two parts."""
        start = self.memory[NEXT]
        self.memory[NEXT] = minimum(start + minimum(count, MOST_TAKEN), self.memory[END])

        def fetch(number: Value, more: int) -> None:
            address = (self.memory + start + (number & (MOST_TAKEN - 1)))[more]
            prefetch(Pointer.at(address, BYTE), level=2)

        return fetch

    def _end_at(self, end: Value) -> None:
        self.memory[END] = end
        for entry in range(0, FILLER, WORDS.lanes):
            WORDS.store(self.memory + end + entry, self.memory.address.splat(WORDS.lanes))
