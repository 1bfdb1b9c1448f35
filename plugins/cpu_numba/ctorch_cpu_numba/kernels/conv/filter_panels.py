"""A convolution's weight, or its gradient, with vectors along the channels that are produced.

It is packed once for all threads, as [group, panel, slot, channel that is read, column]. A slot is
a tap, or a position in the square of a Winograd transform.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...codegen.control import cases, loop
from ...codegen.simd import Simd, prefetch
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, round_up
from ...codegen.values import INT64, Index, Pointer, Value, maximum, minimum, select
from ...runtime.arrays import empty, is_negative
from ...runtime.keeping import Packer, is_worth_keeping, kept_copy
from ...runtime.layout import LINE_BYTES
from ..loops.walks import Array, DType
from ..matmul.panels import aligned, spread_pitch
from ..matmul.tiles import Tile
from .bands import turn, turned_back
from .outliers import Guard, new_guard
from .transforms import Points, both_ways

TOGETHER = 16  # channels that are read, in a unit


class FilterPanels(NamedTuple):
    groups: Size
    inputs: Size
    outputs: Size
    taps: Size
    depth: Size  # the inputs, or pairs of them, padded with zeros
    columns: Size
    slots: Size
    pitch: Size  # from slot to slot

    @classmethod
    def of(
        cls,
        tile: Tile,
        shape: tuple[int, int, int, int],
        multiple: int,
        points: Points | None,
        pairs: bool = False,
    ) -> "FilterPanels":
        """The shape has the first four fields."""
        depth = round_up(ceil_div(shape[1], 2) if pairs else shape[1], multiple)
        slots = points.inputs**2 if points else shape[3]
        pitch = spread_pitch(tile.simd, depth * tile.columns) if points else depth * tile.columns
        return cls(*shape, depth, tile.columns, slots, pitch)

    @property
    def panels(self) -> Size:
        return ceil_div(self.outputs, self.columns)

    @property
    def size(self) -> Size:
        return self.groups * self.panels * self.slots * self.pitch

    def panel(self, memory: Pointer, group: Value, number: Value) -> Pointer:
        return aligned(memory) + (group * self.panels + number) * self.slots * self.pitch

    def empty(self, dtype: DType, copies: int = 1) -> Array:
        return empty(
            copies * self.size + LINE_BYTES, np.float64 if dtype.itemsize == 8 else np.float32
        )

    def effort(self, simd: Simd, cycles: int) -> Effort:
        """For a unit that `open` describes."""
        vectors = self.groups * self.panels * self.columns // simd.lanes
        scratch = (2 * TOGETHER * self.taps + simd.lanes) * simd.lanes * simd.itemsize
        units = vectors * ceil_div(self.depth, TOGETHER)
        return Effort(units, self.size // simd.lanes * cycles, scratch)

    def open(self, task: Task, simd: Simd) -> tuple[Pointer, Value, Value, Value]:
        """The unit's corner in the first operand, its group, its first output and first input."""
        grid = self.panels, ceil_div(self.depth, TOGETHER), self.columns // simd.lanes
        group, panel, part, vector = task.coordinates(*grid)
        corner = self.panel(task.pointer(simd.element), group, panel)
        column, first = vector * simd.lanes, part * TOGETHER
        return corner + first * self.columns + column, group, panel * self.columns + column, first


def plan_packing(
    dtype: DType,
    filters: FilterPanels,
    backward: bool,
    points: Points | None,
    order: Array,
    uses: int,
    pairs: bool = False,
) -> Callable[..., tuple[Array, Array | None]]:
    """A function that packs a dense weight, whose taps it takes in this order.

    It gives the two operands of `packed_weight`. With `points`, it also takes the guard, whose
    second operand is the weight. Each element that it packs is then multiplied `uses` times.
    """
    simd = Simd.of(dtype)
    sizes = {"filters": filters, "order": np.asarray(order, np.int64)}
    effort = filters.effort(simd, 10)
    launch = pack_filters.bind(simd, backward, points, pairs, effort=effort, **sizes)

    def pack(*operands: Array) -> Array:
        memory = filters.empty(dtype)
        launch(memory, *operands)
        return memory

    def pack_alone(weight: Array) -> Array | None:
        if points is None:
            return pack(weight)
        memory = pack(weight, guard := new_guard(dtype, weight, weight))
        return None if is_negative(guard) else memory  # Each run has to meet an outlier.

    layout = simd, filters, backward, points, tuple(order.tolist())
    packer = Packer(layout, filters.size * simd.itemsize, pack_alone)
    if simd.half or not is_worth_keeping(packer.nbytes, uses):
        return lambda *operands: (pack(*operands), None)
    return lambda weight, *guard: (pack(weight, *guard), kept_copy(weight, packer, replaces=True))


def packed_weight(task: Task, simd: Simd) -> tuple[Pointer, Value]:
    """Take two operands: the weight as this run has packed it, and a plan's copy if it has one.

    The second result says whether the first is that copy, which no cache is likely to hold.
    """
    fresh, kept = task.pointers(simd.element, 2)
    return Pointer.at(select(kept.present, kept.address, fresh.address), simd.element), kept.present


def plan_unpacking(
    dtype: DType, filters: FilterPanels, points: Points | None, chunks: int
) -> Callable[[Array, Array], None]:
    """A launch of (so many packed gradients, their sum as a dense weight)."""
    simd = Simd.of(dtype)
    effort = filters.effort(simd, 6 + 6 * chunks)
    return unpack_filters.bind(simd, points, effort=effort, filters=filters, chunks=chunks)


@Staged
def pack_filters(
    task: Task,
    simd: Simd,
    backward: bool,
    points: Points | None,
    pairs: bool,
    *,
    filters: FilterPanels,
    order: Pointer,
) -> None:
    corner, group, output, first = filters.open(task, simd)
    taps, plain = filters.taps, task.scratch(simd.element)  # a vector for each [input, tap]
    weight = task.pointer(simd.stored) + group * filters.inputs * filters.outputs * taps
    outputs, depth = filters.outputs - output, minimum(filters.depth - first, TOGETHER)
    joined = 2 if pairs else 1  # inputs in one line of the panel
    first *= joined
    inputs = select(outputs > 0, maximum(minimum(filters.inputs - first, joined * TOGETHER), 0), 0)

    def put(start: Value, number: Value, more: int, vector: Value) -> None:
        simd.store(plain + (start + number) * simd.lanes + more * simd.lanes, vector)

    def fetch(run: Pointer, filters: int) -> None:
        """A unit's runs are too short for the processor to find, so fetch the next inputs' now."""
        for at in loop(filters * taps, step=LINE_BYTES // simd.stored_size):
            prefetch(run + at, level=2)

    if backward:
        for input in loop(inputs):
            source = weight + ((first + input) * filters.outputs + output) * taps
            fetch(source + joined * TOGETHER * filters.outputs * taps, simd.lanes)
            for is_single in cases(taps.equals(1)):
                if is_single:
                    put(input, input * 0, 0, simd.load(source, simd.first(outputs)))
                else:
                    turn(simd, source, taps, (outputs, taps), partial(put, input * taps))
    else:
        source, pitch = weight + (output * filters.inputs + first) * taps, filters.inputs * taps
        for row in loop(minimum(outputs, simd.lanes)):
            fetch(source + row * pitch + inputs * taps, joined * TOGETHER)
        turn(simd, source, pitch, (outputs, inputs * taps), partial(put, first * 0))
    simd.clear(plain + inputs * taps * simd.lanes, (joined * depth - inputs) * taps * simd.lanes)
    if points:
        Guard(simd, task.pointer(INT64)).inspect(1, plain, depth * taps * simd.lanes)

    def fill(line: Pointer, filter: Pointer) -> None:
        def read(tap: Index) -> Value:
            first = simd.load(place := filter + order[tap] * simd.lanes)
            if not pairs:
                return first
            second = simd.load(place + taps * simd.lanes)
            return (second.reinterpret() | first.reinterpret() >> 16 & 0xFFFF).reinterpret()

        if points is None:
            for slot in loop(taps):
                simd.store(line + slot * filters.pitch, read(slot))
            return
        for row, column, value in both_ways(points.evaluate, 3, lambda i, j: read(3 * i + j)):
            place = line + filters.pitch * points.position(row, column)
            simd.store(place, value * points.scale(row, column))

    for input in loop(depth):
        fill(corner + input * filters.columns, plain + joined * input * taps * simd.lanes)


@Staged
def unpack_filters(
    task: Task, simd: Simd, points: Points | None, *, filters: FilterPanels, chunks: Value
) -> None:
    corner, group, output, first = filters.open(task, simd)
    taps, plain = filters.taps, task.scratch(simd.element)
    inputs, outputs = minimum(filters.inputs - first, TOGETHER), filters.outputs - output
    weight = task.pointer(simd.stored)
    weight += ((group * filters.outputs + output) * filters.inputs + first) * taps

    for chunk in loop(chunks, 1):
        for slot in loop(filters.slots):
            for input in loop(inputs):
                place = corner + slot * filters.pitch + input * filters.columns
                simd.store(place, simd.load(place) + simd.load(place + chunk * filters.size))

    def drain(line: Pointer, filter: Pointer) -> None:
        if points is None:
            for slot in loop(taps):
                simd.store(filter + slot * simd.lanes, simd.load(line + slot * filters.pitch))
            return

        def read(row: int, column: int) -> Value:
            place = line + filters.pitch * points.position(row, column)
            return simd.load(place) * points.scale(row, column)

        for row, column, value in both_ways(partial(points.gather, count=3), points.inputs, read):
            simd.store(filter + (3 * row + column) * simd.lanes, value)

    for input in loop(inputs):
        drain(corner + input * filters.columns, plain + input * taps * simd.lanes)

    def get(number: Value, more: int) -> Value:
        return simd.load(plain + number * simd.lanes + more * simd.lanes)

    for row, start, run, copy in turned_back(simd, get, outputs, inputs * taps):
        for at, mask in simd.spans(run):
            simd.store(
                weight + row * filters.inputs * taps + start + at, simd.load(copy + at), mask
            )
