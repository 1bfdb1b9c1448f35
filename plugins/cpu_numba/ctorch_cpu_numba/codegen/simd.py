"""Vector loads, stores and shuffles, at the width of the host's registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir

from . import compiler
from .control import cases, loop, when
from .halves import HALVES
from .values import (
    BYTE,
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    INT64,
    VOID,
    Half,
    Index,
    Number,
    Pointer,
    Value,
    builder,
    call,
    minimum,
    number,
    select,
    type_suffix,
)

Mask: TypeAlias = Value | None  # None stands for every lane
Combine: TypeAlias = Callable[[Value, Value], Value]

# By size in bytes. Booleans and the half types are read as integers.
ELEMENTS = {1: BYTE, 2: INT16, 4: FLOAT32, 8: FLOAT64}


class VectorUnit(NamedTuple):
    width: int  # bytes
    registers: int
    # LLVM makes code of any width run anywhere, but these instructions must really be there.
    looks_up: bool = False  # It can index a vector of 16 floats by a vector.
    multiplies_pairs: bool = False  # It has AVX512-BF16.


AVX512, AVX2 = VectorUnit(64, 32), VectorUnit(32, 16)
NEON, SSE = VectorUnit(16, 32), VectorUnit(16, 16)


def vector_unit() -> VectorUnit:
    host = compiler.host()
    features = host.features.split(",")
    if "+avx512f" in features:
        return AVX512._replace(looks_up=True, multiplies_pairs="+avx512bf16" in features)
    if "+avx" in features:
        return AVX2
    return SSE if host.is_x86 else NEON


class Simd(NamedTuple):
    """This describes vectors of one floating type. Other types load and store as many lanes.

    `itemsize` and `element` are those of the type that is computed in. For a half type that is
    float32, and `stored` is the element of pointers to the operands.
    """

    itemsize: int
    lanes: int
    registers: int
    half: str | None = None

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Simd:
        unit, name = vector_unit(), dtype.type.__name__
        itemsize, half = (4, name) if name in HALVES else (dtype.itemsize, None)
        return cls(itemsize, unit.width // itemsize, unit.registers, half)

    @property
    def dtype(self) -> np.dtype[Any]:
        """This is the dtype that is computed in, which temporary arrays have."""
        return np.dtype(f"f{self.itemsize}")

    @property
    def multiplies_pairs(self) -> bool:
        return self.half == "bfloat16" and vector_unit().multiplies_pairs

    @property
    def has_free_masks(self) -> bool:
        """Without AVX-512, a masked load can take as long as ten plain ones."""
        return self.lanes * self.itemsize == AVX512.width

    @property
    def stored(self) -> ir.Type:
        return HALVES[self.half] if self.half else self.element

    @property
    def stored_size(self) -> int:
        return 2 if self.half else self.itemsize

    @property
    def element(self) -> ir.Type:
        return ELEMENTS[self.itemsize]

    def splat(self, value: Number) -> Value:
        return number(0, self.element).like(value).splat(self.lanes)

    def positions(self, count: int | None = None, element: ir.Type = INT32) -> Value:
        """Return the constant vector 0, 1, 2, ... of `count` lanes."""
        numbers = list(range(count or self.lanes))
        return Value(ir.Constant(ir.VectorType(element, len(numbers)), numbers))

    def first(self, count: Value) -> Value:
        """Return a mask of the first `count` lanes."""
        return self.positions() < minimum(count, self.lanes)

    def spans(self, stop: Value, start: Index = 0) -> Iterator[tuple[Value, Mask]]:
        """Emit the body twice: in a loop over the whole vectors, then masked for the rest."""
        rest = (stop - start) & (self.lanes - 1)
        for offset in loop(stop - rest, start, self.lanes):
            yield offset, None
        with when(rest > 0):
            yield stop - rest, self.first(rest)

    def masks(self, count: Value) -> Iterator[Mask]:
        """Emit the body twice, so that a whole vector does not pay for masking."""
        for whole in cases(count >= self.lanes):
            yield None if whole else self.first(count)

    def load(self, source: Pointer, mask: Mask = None, step: Index = 1, fill: float = 0) -> Value:
        """Load elements `step` apart. Lanes outside the mask read nothing and hold `fill`."""
        if isinstance(source.element, Half):
            wide = source.element.widen(self.load(source.bits, mask, step))
            return select(mask, wide, fill) if fill and mask is not None else wide
        if isinstance(step, Value) and mask is None:  # quicker than LLVM's gathers on AVX2
            return vector_of([source[step * lane] for lane in range(self.lanes)])
        if isinstance(step, Value):
            addresses = self._addresses(source, step)
            return _masked_load("gather", addresses, source.element, self._or_all(mask), fill)
        if step == 0:
            return source[0].splat(self.lanes)
        if mask is None and step == 1:
            kind = ir.VectorType(source.element, self.lanes)
            return Value(builder().load(source.raw, typ=kind, align=1))
        return _masked_load("load", source.raw, source.element, self._or_all(mask), fill)

    def store(self, target: Pointer, value: Value, mask: Mask = None, step: Index = 1) -> None:
        if isinstance(target.element, Half):
            target, value = target.bits, target.element.narrow(value.to(FLOAT32))
        if isinstance(step, Value) and mask is None:
            for lane in range(self.lanes):
                target[step * lane] = value.lane(lane)
            return
        stored = value.to(target.element).raw
        if isinstance(step, Value):
            action, place = "scatter", self._addresses(target, step)
        elif mask is None:
            builder().store(stored, target.raw, align=1)
            return
        else:
            action, place = "store", target.raw
        name = _masked_name(action, stored.type, place)
        call(name, VOID, stored, place, INT32(1), self._or_all(mask).raw)

    def clear(self, target: Pointer, count: Value) -> None:
        for offset, mask in self.spans(count):
            self.store(target + offset, self.splat(0), mask)

    def row_reader(
        self, start: Value, width: Value, step: Index, fill: float
    ) -> Callable[[Pointer], Value]:
        """Return a function that loads the columns start, start + step, ... of a given row.

        Columns outside `width` hold `fill`. The mask is computed here, once for all rows.
        """
        places = (
            self.positions(self.lanes * step) if isinstance(step, int) else self.positions() * step
        )
        inside = within(places + start, width)
        if isinstance(step, Value):
            return lambda row: self.load(row + start, inside, step, fill)
        picks = range(0, self.lanes * step, step)
        return lambda row: self.load(row + start, inside, fill=fill).shuffle(picks)

    def load_alternate(self, source: Pointer) -> Value:
        """Load every second element, and read nothing beyond the last of them."""
        picks = [place + (place >= self.lanes) for place in range(0, 2 * self.lanes, 2)]
        return self.load(source).shuffle(picks, self.load(source + (self.lanes - 1)))

    def _or_all(self, mask: Mask) -> Value:
        return self.positions() >= 0 if mask is None else mask

    def _addresses(self, start: Pointer, step: Value) -> ir.Value:
        itemsize = (start + 1).address - start.address
        addresses = self.positions(element=INT64) * (step * itemsize) + start.address
        return builder().inttoptr(addresses.raw, ir.VectorType(start.raw.type, self.lanes))


def within(places: Value, width: Value) -> Value:
    """Return a mask of the lanes in which 0 <= places < width."""
    # LLVM moves comparisons into the loop that uses them; one with zero is free there.
    return ((places - width) & ~places) < 0


def known_step(step: int) -> int | None:
    """Return `step` if it is so small that shuffles beat a gather in `row_reader`, or else None."""
    return step if step <= 3 else None


def prefetch(place: Pointer, level: int = 1) -> None:
    """Start fetching a cache line, into the first or second level. Any address is safe."""
    for_writing, locality, is_data = INT32(0), INT32(4 - level), INT32(1)
    call("llvm.prefetch.p0", VOID, place.raw, for_writing, locality, is_data)


def vector_of(scalars: Sequence[Value]) -> Value:
    vector = scalars[0].splat(len(scalars)).raw
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = builder().insert_element(vector, scalar.raw, INT32(lane))
    return Value(vector)


def reduce_lanes(vector: Value, combine: Combine) -> Value:
    """Reduce a vector to a scalar, by combining its halves until one lane is left."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector.lane(0)


def sum_each(vectors: Sequence[Value]) -> Value:
    """Return a vector of each vector's sum. Their count is a power of two, at most the lanes."""
    vectors, width = list(vectors), vectors[0].lanes  # So many lanes hold the parts of one sum.
    while width > 1:
        width //= 2
        lanes = range(vectors[0].lanes * min(len(vectors), 2))
        low, high = ([lane for lane in lanes if lane & width == part] for part in (0, width))
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [one.shuffle(low, other) + one.shuffle(high, other) for one, other in pairs]
    return vectors[0]


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors, by swapping ever smaller blocks across the diagonal."""
    rows, size = list(rows), len(rows)
    block = size // 2
    while block:
        low = [lane - block + size if lane & block else lane for lane in range(size)]
        high = [lane + size if lane & block else lane + block for lane in range(size)]
        for row in (row for row in range(size) if not row & block):
            upper, lower = rows[row], rows[row + block]
            rows[row], rows[row + block] = upper.shuffle(low, lower), upper.shuffle(high, lower)
        block //= 2
    return rows


def _masked_load(action: str, place: ir.Value, element: ir.Type, mask: Value, fill: float) -> Value:
    fallback = number(fill, element).splat(mask.lanes).raw
    name = _masked_name(action, fallback.type, place)
    return call(name, fallback.type, place, INT32(1), mask.raw, fallback)


def _masked_name(action: str, kind: ir.Type, place: ir.Value) -> str:
    pointers = f"v{kind.count}p0" if isinstance(place.type, ir.VectorType) else "p0"
    return f"llvm.masked.{action}.{type_suffix(kind)}.{pointers}"
