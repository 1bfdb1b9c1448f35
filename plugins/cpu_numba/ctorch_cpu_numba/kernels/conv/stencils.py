"""Depthwise convolution and its input's gradient, along the image's rows.

Each input is used too few times to repay packing. Instead the filter's geometry is compiled in, so
that neighbouring rows of output share their loads. Masks keep those inside the image where masks
are free, and elsewhere each plane is first copied with its padding.
"""

from collections import defaultdict
from itertools import product
from typing import NamedTuple

from ...codegen.control import loop
from ...codegen.simd import Mask, Simd, known_step, prefetch, within
from ...codegen.tasks import Effort, Staged, Task, ceil_div, round_up
from ...codegen.values import Pointer, Value, multiply_add, select
from ...runtime.launcher import Launch
from ..loops.walks import DType
from ..matmul.epilogues import Ending, Finisher, Recipe
from .correlation import Channels
from .patches import Window

MOST_TAPS = 49
SUMS = 4  # vectors of output that are worked on together


class Reach(NamedTuple):
    """Along one axis, output `i * spread + phase` reads the input at `i * stride + offset`."""

    stride: int
    spread: int
    taps: tuple[tuple[int, int], ...]  # the phase and the offset of each

    @classmethod
    def of(cls, window: Window, backward: bool) -> "Reach":
        if not backward:
            return cls(window.stride, 1, tuple((0, offset) for offset in window.offsets))
        parts = (divmod(offset, window.stride) for offset in window.offsets)
        return cls(1, window.stride, tuple((phase, -leap) for leap, phase in parts))

    @property
    def least(self) -> int:
        return min(offset for _, offset in self.taps)

    @property
    def span(self) -> int:
        return max(offset for _, offset in self.taps) - self.least


def is_stencil(channels: Channels, rows: Window, columns: Window) -> bool:
    is_short = len(rows.offsets) * len(columns.offsets) <= MOST_TAPS
    is_near = known_step(rows.stride) and known_step(columns.stride)
    return channels.inputs == channels.outputs == 1 and is_short and bool(is_near)


def plan_stencil(
    dtype: DType, channels: Channels, rows: Window, columns: Window, backward: bool, ending: Ending
) -> Launch:
    """A launch of (input, weight, bias or None, out), all dense. Backwards, the sizes swap."""
    simd, planes = Simd.of(dtype), channels.images * channels.groups
    shapes = (rows.inputs, columns.inputs), (rows.outputs, columns.outputs)
    source, target = shapes[::-1] if backward else shapes
    vectors = rows.outputs * ceil_div(columns.outputs, simd.lanes)
    cycles = planes * vectors * len(rows.offsets) * len(columns.offsets)
    along = Reach.of(columns, backward)
    pitch, copied_rows = source[1], 0
    if not simd.has_free_masks:
        strips = round_up(ceil_div(target[1], along.spread), simd.lanes)
        pitch, copied_rows = round_up(strips * along.stride + along.span, simd.lanes), source[0]
    # A row of zeros, the copy, and a plane of sums with room for the last block to overhang.
    sums = (target[0] + SUMS + rows.stride) * target[1] + simd.lanes * (columns.stride + 1)
    scratch = (1 + copied_rows) * pitch + sums
    return sweep_plane.bind(
        simd,
        Reach.of(rows, backward),
        along,
        ending.recipe,
        ending=ending.strides,
        effort=Effort(planes, cycles, scratch * simd.itemsize),
        groups=channels.groups,
        source=source,
        target=target,
        pitch=pitch,
    )


def _quick_order(simd: Simd, stride: int) -> list[int]:
    """Which output each lane sums. Picking every other element is quickest within 16 bytes."""
    if stride != 2:
        return list(range(simd.lanes))
    half, run = simd.lanes // 2, 8 // simd.itemsize
    return sorted(range(simd.lanes), key=lambda lane: lane % half // run)


def _interleaved(phases: list[Value]) -> list[Value]:
    """As many vectors, with the first lane of each phase, then the second of each, and so on."""
    count, lanes, vectors = len(phases), phases[0].lanes, []
    for start in range(0, count * lanes, lanes):
        places = [divmod(start + lane, count) for lane in range(lanes)]
        vector = phases[0].shuffle([source for source, _ in places])
        for number in range(1, count):
            picks = [
                lanes + source if phase == number else lane
                for lane, (source, phase) in enumerate(places)
            ]
            vector = vector.shuffle(picks, phases[number])
        vectors.append(vector)
    return vectors


@Staged
def sweep_plane(
    task: Task,
    simd: Simd,
    rows: Reach,
    columns: Reach,
    recipe: Recipe | None,
    *,
    ending: tuple[tuple[Value, Value], ...],
    groups: Value,
    source: tuple[Value, Value],
    target: tuple[Value, Value],
    pitch: Value,
) -> None:
    (height, width), (out_height, out_width) = source, target
    input, weight, bias = task.pointers(simd.stored, 3)
    finisher, (image, group) = Finisher(task, simd, recipe, ending), task.coordinates(groups)
    input += task.unit * height * width
    out = finisher.out + task.unit * out_height * out_width
    weight += group * (len(rows.taps) * len(columns.taps))
    zeros = task.scratch(simd.element)  # it stands in for the rows of padding, and for no bias
    simd.clear(zeros, pitch)
    plane = zeros + pitch  # stores to it need neither masks nor branches
    lines, least = input, columns.least
    if not simd.has_free_masks:
        for at in loop(pitch, step=simd.lanes):
            read = simd.row_reader(least + at, width, 1, 0)
            for number in loop(height):
                simd.store(plane + number * pitch + at, read(input + number * width))
        lines, plane = plane, plane + height * pitch
    level = simd.splat(_either(bias.present, bias + group, zeros)[0])

    together = ceil_div(SUMS, rows.spread * columns.spread)
    # For each row of input that a block reads, the rows of output and of the filter that use it.
    uses = defaultdict(list)
    for row, (tap, (phase, offset)) in product(range(together), enumerate(rows.taps)):
        uses[row * rows.stride + offset].append((row * rows.spread + phase, tap))

    order = _quick_order(simd, columns.stride)
    wide = simd._replace(lanes=simd.lanes * columns.stride)

    def sweep_strip(left: Value) -> None:
        # Taps within a stride of each other pick their lanes from one load.
        start, leaps = left * columns.stride, range(0, columns.span + 1, columns.stride)
        masks: list[Mask] = [None] * len(leaps)
        if simd.has_free_masks:
            start += least
            masks = [within(wide.positions() + (start + at), width) for at in leaps]
        for top in loop(ceil_div(out_height, rows.spread), step=together):
            sums = [[level] * columns.spread for _ in range(together * rows.spread)]
            for distance, users in sorted(uses.items()):
                number = top * rows.stride + distance
                line = _either(number.indexes(height), lines + number * pitch, zeros)
                prefetch(input + (height + number) * width + start)  # of the next plane
                for column_tap, (phase, offset) in enumerate(columns.taps):
                    leap, rest = divmod(offset - least, columns.stride)
                    run = wide.load(line + start + leap * columns.stride, masks[leap])
                    vector = run.shuffle([lane * columns.stride + rest for lane in order])
                    for row, row_tap in users:
                        factor = weight[row_tap * len(columns.taps) + column_tap]
                        sums[row][phase] = multiply_add(vector, factor, sums[row][phase])
            for row, phases in enumerate(sums):
                at = (top * rows.spread + row) * out_width + left * columns.spread
                prefetch(out + at)
                for position, vector in enumerate(_interleaved(phases)):
                    ordered = vector.shuffle([*map(order.index, range(simd.lanes))])
                    simd.store(plane + at + position * simd.lanes, ordered)

    # From the right, so that what overhangs into the next row is overwritten later.
    strips = round_up(ceil_div(out_width, columns.spread), simd.lanes)
    for done in loop(strips, step=simd.lanes):
        sweep_strip(strips - simd.lanes - done)
    for at, mask in simd.spans(out_height * out_width):
        finisher.write(out + at, (image, group, at), simd.load(plane + at), mask)


def _either(condition: Value, chosen: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer.at(select(condition, chosen.address, otherwise.address), chosen.element)
