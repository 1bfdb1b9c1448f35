"""Reading a matrix along its rows as vectors of reals, whether it holds reals or integer codes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from llvmlite import ir

from ...codegen import simd as vectors
from ...codegen.control import loop
from ...codegen.simd import Mask, Simd
from ...codegen.tasks import Task, ceil_div
from ...codegen.values import BYTE, INT32, Index, Pointer, Value, call, maximum, minimum, staged
from ..loops.lookahead import Lookahead

NIBBLES = 8  # in a word of 32 bits

# A column, the mask of the vector that starts there, and that vector of each row.
Span: TypeAlias = tuple[Value, Mask, Iterator[Value]]


class Encoding(NamedTuple):
    """A quantized matrix has codes of `bits` bits, and a scale for each `group_size` in a row."""

    bits: int
    group_size: int


class Coding(NamedTuple):
    """This is what is compiled in about the codes of a quantized matrix."""

    bits: int
    looks_up: bool

    @classmethod
    def of(cls, simd: Simd, bits: int) -> "Coding":
        return cls(bits, bits == 4 and simd.itemsize == 4 and vectors.vector_unit().looks_up)


class Reals(NamedTuple):
    """This is a matrix of reals, whose rows are contiguous and start `pitch` elements apart."""

    simd: Simd
    corner: Pointer
    pitch: Value

    def place(self, row: Index, column: Index = 0) -> Pointer:
        return self.corner + self.pitch * row + column

    def below(self, rows: Value) -> "Reals":
        return self._replace(corner=self.place(rows))

    def spans(self, rows: Sequence[Value], stop: Value, start: Index = 0) -> Iterator[Span]:
        """Loop over the vectors of several rows together."""
        lines = [self.place(row) for row in rows]
        for column, mask in self.simd.spans(stop, start):
            yield column, mask, (self.simd.load(line + column, mask) for line in lines)

    def arranged(self, vector: Value) -> Value:
        """Put the lanes of another operand in the order in which `spans` gives the columns."""
        return vector


class Codes(NamedTuple):
    """This is a quantized matrix, with `pitch` codes in a row and a scale for each `size` of them.

    It has the methods of `Reals`, and decodes each vector in registers.
    """

    simd: Simd
    coding: Coding
    corner: Pointer
    scales: Pointer
    pitch: Value
    size: Value

    def place(self, row: Index, column: Index = 0) -> Pointer:
        return self.corner + self._bytes(self.pitch) * row + self._bytes(column)

    def below(self, rows: Value) -> "Codes":
        scales = self.scales + rows * (self.pitch // self.size)
        return self._replace(corner=self.place(rows), scales=scales)

    def queue(self, ahead: Lookahead, rows: Value, start: Value, length: Value) -> None:
        """Queue the codes of `length` columns of the first rows."""
        ahead.add(self.place(0, start), self._bytes(length), rows, self._bytes(self.pitch))

    def spans(self, rows: Sequence[Value], stop: Value, start: Index = 0) -> Iterator[Span]:
        groups = self.pitch // self.size
        lines = [(self.place(row), self.scales + row * groups) for row in rows]
        for group in loop(ceil_div(stop, self.size), staged(start) // self.size):
            factors = [(codes, self._factor(scales + group)) for codes, scales in lines]
            ends = minimum((group + 1) * self.size, stop), maximum(group * self.size, start)
            for column, mask in self.simd.spans(*ends):
                at = self._bytes(column)
                yield column, mask, (self._decoded(codes + at, mask, by) for codes, by in factors)

    def arranged(self, vector: Value) -> Value:
        return vector.shuffle(self._order)

    def decode(self, row: Value, stop: Value, start: Index, out: Pointer) -> None:
        """Write a row's columns from `start`, which is even, to `stop`."""
        picks = [self._order.index(column) for column in range(self.simd.lanes)]
        for column, mask, (vector,) in self.spans([row], stop, start):
            self.simd.store(out + (column - start), vector.shuffle(picks), mask)

    def _bytes(self, codes: Index) -> Index:
        return codes if self.coding.bits == 8 else codes >> 1

    @property
    def _words(self) -> int:
        """This many words of codes are repeated across a vector, which costs only a load."""
        return int(ceil_div(self.simd.lanes, NIBBLES)) if self.coding.bits == 4 else 1

    @property
    def _order(self) -> list[int]:
        """This is the column that each lane of a decoded vector holds."""
        words = self._words
        return [lane % words * NIBBLES + lane // words for lane in range(self.simd.lanes)]

    def _factor(self, scale: Pointer) -> Value:
        """Return a group's scale in every lane, or else the table of its codes' 16 values."""
        factor = self.simd.load(scale, step=0)
        return factor * ((self.simd.positions() ^ 8) - 8) if self.coding.looks_up else factor

    def _decoded(self, codes: Pointer, mask: Mask, factor: Value) -> Value:
        simd, words = self.simd, self._words
        if self.coding.bits == 8:
            return factor * simd.load(codes, mask).to(INT32)
        in_pairs = None if mask is None else mask.shuffle(range(0, simd.lanes, 2))
        packed = simd._replace(lanes=simd.lanes // 2).load(codes, in_pairs)
        packed = packed.bitcast(ir.IntType(4 * simd.lanes // words))
        packed = packed.shuffle([lane % words for lane in range(simd.lanes)]).to(INT32)
        shifts = simd.positions() // words * 4
        if self.coding.looks_up:  # The instruction reads only the low four bits of an index.
            indices = (packed >> shifts).raw
            return call("llvm.x86.avx512.permvar.sf.512", factor.raw.type, factor.raw, indices)
        return factor * (packed << 28 - shifts >> 28)


Rows: TypeAlias = Reals | Codes


def take_rows(task: Task, simd: Simd, coding: Coding | None, pitch: Value, size: Value) -> Rows:
    """Take a matrix from the task's operands: its reals, or else its codes and its scales."""
    if coding is None:
        return Reals(simd, task.pointer(simd.stored), pitch)
    return Codes(simd, coding, task.pointer(BYTE), task.pointer(simd.stored), pitch, size)
