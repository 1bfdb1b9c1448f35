"""argsort, top-k and argmax, on integer keys. Equal elements keep their order.

A line is sorted by counting each key's rank if it is short, and otherwise a byte at a time. For
top-k only the elements that beat the best `k` so far are kept, and sorted whenever they pile up.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...codegen.control import either, loop, subroutine, when
from ...codegen.simd import Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import (
    INT64,
    Pointer,
    Value,
    Variable,
    maximum,
    minimum,
    number,
    select,
    stack,
)
from ...runtime import recorder
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array
from . import indexing, scans
from .keys import Order

SMALLEST = 8192  # elements
SMALLEST_SEARCHED = 1 << 17  # for argmax along rows, where NumPy is as fast on one thread
SHORTEST_SEARCHED = 64  # Shorter rows are scanned, one in each lane.
LONGEST_RANKED = 96
LONGEST_ALONE = 32768  # Threads share a line of which more must be kept.
CHUNK, MOST_CHUNKS, FEWEST_UNITS = 8192, 256, 256
LEAST_ROOM = 32
DIGIT_BITS, DIGITS = 8, 256


def argsort(input: Array, dim: int) -> Any:
    return top_indices(input, input.shape[dim], dim, False)


def top_indices(input: Array, k: int, dim: int, largest: bool) -> Any:
    if not (k and input.size) or (input.size < SMALLEST and not recorder.is_on()):
        return NotImplemented
    lines = dense(input.swapaxes(dim, -1))
    places = _top(lines.reshape(-1, input.shape[dim]), k, largest)
    return dense(places.reshape(*lines.shape[:-1], k).swapaxes(dim, -1))


def argmax(input: Array, dim: int, keepdim: bool) -> Any:
    length, after = input.shape[dim], input.shape[dim + 1 :]
    is_along_rows = prod(after) == 1
    if not input.size or (
        is_along_rows and input.size < SMALLEST_SEARCHED and not recorder.is_on()
    ):
        return NotImplemented
    if is_along_rows and length >= SHORTEST_SEARCHED:
        places = _top(dense(input).reshape(-1, length), 1, True)
    elif (places := scans.scan(scans.ARGMAX, [input], dim)) is NotImplemented:
        return NotImplemented
    return places.reshape((*input.shape[:dim], *[1] * keepdim, *after))


KERNELS: dict[str, Callable[..., Any]] = {
    "argsort": argsort,
    "top_indices": top_indices,
    "argmax": argmax,
}


def _top(lines: Array, k: int, largest: bool) -> Array:
    """Return the places of the first `k` elements of each row, in sorted order."""
    order, (count, length) = Order.of(lines.dtype), lines.shape
    if min(2 * k, length) > LONGEST_ALONE:
        return dense(_sort_together(lines, order, largest)[:, :k])
    # The best of a long line are among the best of its chunks.
    chunks = min(length // max(4 * CHUNK, 16 * k), FEWEST_UNITS // count)
    chunks = max(chunks, ceil_div(length, 1 << 30))  # Places within a chunk have 32 bits.
    places = empty((count, chunks * k), np.int64)
    _plan_top(order, count, length, chunks, k, largest)(lines, places)
    if chunks == 1:
        return places
    best = _top(indexing.along_rows(lines, places), k, largest)
    return indexing.along_rows(places, best)


@planner
def _plan_top(order: Order, count: int, length: int, chunks: int, k: int, largest: bool) -> Launch:
    simd, room = order.simd, min(max(2 * k, LEAST_ROOM), ceil_div(length, chunks))
    sizes = {"length": length, "chunks": chunks, "flip": -largest}
    if k == 1:
        effort = Effort(count * chunks, count * (40 + 3 * length / simd.lanes))
        return find_first.bind(simd, order, effort=effort, **sizes)
    cycles = count * (4 * length / simd.lanes + 20 * min(4 * room, length))
    pitch = room + 2 * simd.lanes
    effort = Effort(count * chunks, cycles, 4 * pitch * simd.itemsize)
    return sort_chunk.bind(simd, order, effort=effort, **sizes, k=k, room=room, pitch=pitch)


def _chunk(task: Task, length: Value, chunks: Value) -> tuple[Value, Value, Value]:
    """Return the offset of the unit's line, its chunk's offset in that, and the chunk's size."""
    line, chunk = task.coordinates(chunks)
    start = chunk * length // chunks
    return line * length, start, (chunk + 1) * length // chunks - start


@Staged
def find_first(
    task: Task, simd: Simd, order: Order, *, length: Value, chunks: Value, flip: Value
) -> None:
    line, start, size = _chunk(task, length, chunks)
    input, out = task.pointer(order.stored) + line + start, task.pointer(INT64)
    best = Variable(number(order.lowest, order.key).splat(simd.lanes))
    where = Variable(best.value.like(0))
    for at, mask in simd.spans(size):
        keys = order.keys(simd.load(input + at, mask)) ^ ~flip
        keys = keys if mask is None else select(mask, keys, order.lowest)
        where.value, best.value = scans.first_best(at, where.value, best.value, keys)
    is_best = best.value.equals(reduce_lanes(best.value, maximum))
    places = where.value + simd.positions(element=order.key)
    out[task.unit] = start + reduce_lanes(select(is_best, places, size), minimum)


class _Entries(NamedTuple):
    """These are two arrays, of keys and of the places that they came from."""

    keys: Pointer
    places: Pointer

    def put(self, at: Value, source: "_Entries", index: Value) -> None:
        self.keys[at], self.places[at] = source.keys[index], source.places[index]


@Staged
def sort_chunk(
    task: Task,
    simd: Simd,
    order: Order,
    *,
    length: Value,
    chunks: Value,
    flip: Value,
    k: Value,
    room: Value,
    pitch: Value,
) -> None:
    line, start, size = _chunk(task, length, chunks)
    input, out = task.pointer(order.stored) + line + start, task.pointer(INT64) + task.unit * k
    keys = task.scratch(order.key)
    places, held, limit = keys + pitch, Variable(minimum(room, size)), Variable(keys[0])

    def keep_the_best() -> None:
        subroutine("sort", partial(_sort, simd, order), keys.address, pitch, held.value)
        held.value, limit.value = k, keys[k - 1]

    for at, mask in simd.spans(held.value):
        simd.store(keys + at, order.keys(simd.load(input + at, mask)) ^ flip)
        simd.store(places + at, simd.positions(element=order.key) + at)
    keep_the_best()
    for at, mask in simd.spans(size, minimum(room, size)):
        found = order.keys(simd.load(input + at, mask)) ^ flip
        wins = found < limit.value if mask is None else (found < limit.value) & mask
        with when(reduce_lanes(wins, Value.__or__)):
            counts = wins.unsigned(order.key)
            for lane in range(simd.lanes):  # A loser is overwritten, which takes no branch.
                keys[held.value], places[held.value] = found.lane(lane), at + lane
                held.value += counts.lane(lane)
            with when(held.value >= room):
                keep_the_best()
    with when(held.value > k):
        keep_the_best()
    for at, mask in simd.spans(k):
        simd.store(out + at, simd.load(places + at).to(INT64) + start, mask)


def _sort(simd: Simd, order: Order, address: Value, pitch: Value, count: Value) -> None:
    """Sort the keys at `address`. Their places and two spare arrays follow, `pitch` apart."""

    def entries(side: Value) -> _Entries:
        keys = Pointer.at(address, order.key) + side * 2 * pitch
        return _Entries(keys, keys + pitch)

    side, counts = Variable(0), stack(order.key, DIGITS)
    home, spare = entries(side.value), entries(side.value + 1)
    with either(count <= LONGEST_RANKED) as (short, long):
        with short:
            _count_ranks(simd, home.keys, count, counts)
            for index in loop(count):
                spare.put(counts[index].to(INT64), home, index)
            side.value = 1
        with long:
            differing = Variable(home.keys[0].like(0).splat(simd.lanes))
            for at, mask in simd.spans(count):
                change = simd.load(home.keys + at) ^ home.keys[0]
                differing.value |= change if mask is None else select(mask, change, 0)
            bits = reduce_lanes(differing.value, Value.__or__)
            for shift in loop(order.key.width, step=DIGIT_BITS):
                with when((bits >> shift & DIGITS - 1) > 0):
                    source, digit = entries(side.value), partial(_digit, order, shift)
                    _count_digits(simd, source.keys, count, digit, counts)
                    _accumulate(counts)
                    _deal(source, entries(side.value ^ 1), count, digit, counts)
                    side.value ^= 1
    with when(side.value > 0):
        for at in loop(count, step=simd.lanes):
            for target, copy in zip(home, spare, strict=True):
                simd.store(target + at, simd.load(copy + at))


def _count_ranks(simd: Simd, keys: Pointer, count: Value, ranks: Pointer) -> None:
    for at in loop(count, step=simd.lanes):
        own, places = simd.load(keys + at), simd.positions(element=keys.element) + at
        rank = Variable(own.like(0))
        for other in loop(count):
            is_after = (own > keys[other]) | (own.equals(keys[other]) & (places > other))
            rank.value += is_after.unsigned(keys.element)
        simd.store(ranks + at, rank.value)


def _digit(order: Order, shift: Value, key: Value) -> Value:
    return ((key ^ order.lowest) >> shift & DIGITS - 1).to(INT64)


def _count_digits(
    simd: Simd, keys: Pointer, count: Value, digit: Callable[[Value], Value], counts: Pointer
) -> None:
    for at in loop(DIGITS, step=simd.lanes):
        simd.store(counts + at, number(0, counts.element).splat(simd.lanes))
    for index in loop(count):
        counts[digit(keys[index])] += 1


def _accumulate(counts: Pointer) -> None:
    """Replace each digit's count by the total of those before it."""
    total = Variable(number(0, counts.element))
    for at in loop(DIGITS):
        counts[at], total.value = total.value, total.value + counts[at]


def _deal(
    source: _Entries, target: _Entries, count: Value, digit: Callable[[Value], Value], next: Pointer
) -> None:
    """Move each entry to the `next` free position for its digit."""
    for index in loop(count):
        cursor = next + digit(source.keys[index])
        at = cursor[0]
        cursor[0] = at + 1
        target.put(at.to(INT64), source, index)


def _sort_together(lines: Array, order: Order, descending: bool) -> Array:
    """Sort a byte at a time. All chunks count their digits, and then all deal out their entries."""
    chunks, load, passes = _plan_together(order, len(lines), lines.shape[1], descending)
    kinds = f"i{order.simd.itemsize}", np.int64
    source, target = ([empty(lines.shape, kind) for kind in kinds] for _ in range(2))
    counts = empty((len(lines), chunks, DIGITS), np.int64)
    load(lines, *source)
    for count, deal in passes:
        count(source[0], counts)
        deal(*source, *target, counts)
        source, target = target, source
    return source[1]


@planner
def _plan_together(
    order: Order, count: int, length: int, descending: bool
) -> tuple[int, Launch, list[tuple[Launch, Launch]]]:
    chunks = min(ceil_div(length, CHUNK), MOST_CHUNKS)

    def bind(stage: Staged, **sizes: int) -> Launch:
        effort = Effort(count * chunks, 2 * count * length)
        return stage.bind(order.simd, order, effort=effort, length=length, chunks=chunks, **sizes)

    shifts = range(0, order.key.width, DIGIT_BITS)
    passes = [(bind(count_chunk, shift=each), bind(deal_chunk, shift=each)) for each in shifts]
    return chunks, bind(load_chunk, flip=-descending), passes


@Staged
def load_chunk(
    task: Task, simd: Simd, order: Order, *, length: Value, chunks: Value, flip: Value
) -> None:
    line, start, size = _chunk(task, length, chunks)
    input, keys, places = (task.pointer(each) + line for each in (order.stored, order.key, INT64))
    for at, mask in simd.spans(start + size, start):
        simd.store(keys + at, order.keys(simd.load(input + at, mask)) ^ flip, mask)
        simd.store(places + at, simd.positions(element=INT64) + at, mask)


@Staged
def count_chunk(
    task: Task, simd: Simd, order: Order, *, length: Value, chunks: Value, shift: Value
) -> None:
    line, start, size = _chunk(task, length, chunks)
    keys, counts = task.pointer(order.key) + line + start, task.pointer(INT64)
    _count_digits(simd, keys, size, partial(_digit, order, shift), counts + task.unit * DIGITS)


@Staged
def deal_chunk(
    task: Task, simd: Simd, order: Order, *, length: Value, chunks: Value, shift: Value
) -> None:
    line, start, size = _chunk(task, length, chunks)
    source, target = (
        _Entries(task.pointer(order.key) + at, task.pointer(INT64) + at)
        for at in (line + start, line)
    )
    own = task.coordinates(chunks)[1]
    counts, next = task.pointer(INT64) + (task.unit - own) * DIGITS, stack(INT64, DIGITS)

    def add_counts(stop: Value) -> None:
        for chunk in loop(stop):
            for at in loop(DIGITS, step=simd.lanes):
                simd.store(
                    next + at, simd.load(next + at) + simd.load(counts + chunk * DIGITS + at)
                )

    for at in loop(DIGITS):
        next[at] = 0
    # An entry follows all those of smaller digits, and those of its own digit in earlier chunks.
    add_counts(chunks)
    _accumulate(next)
    add_counts(own)
    _deal(source, target, size, partial(_digit, order, shift), next)
