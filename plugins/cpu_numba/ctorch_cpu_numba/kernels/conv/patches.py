"""Packs an image so that each tap of a filter sees one contiguous run of output pixels.

A band of a channel is copied once for each filter column (and for each row phase of a stride),
shifted, padded, and exactly as wide as the output. Taps in different filter rows share a copy,
a whole number of rows apart. So a 3x3 filter needs three copies where im2col needs nine.
"""

from typing import NamedTuple

import numpy as np

from ...codegen.control import cases, loop
from ...codegen.simd import Simd, known_step, prefetch
from ...codegen.tasks import Size, round_up
from ...codegen.values import Pointer, Value, maximum, minimum, select
from ..matmul.panels import spread_pitch


class Window(NamedTuple):
    """Along one axis, output `i` reads the input at `i * stride + offset` for each offset."""

    inputs: int
    outputs: int
    stride: int
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, inputs: int, kernel: int, stride: int, padding: int, dilation: int) -> "Window":
        offsets = tuple(tap * dilation - padding for tap in range(kernel))
        outputs = (inputs + padding - 1 - offsets[-1]) // stride + 1
        return cls(inputs, outputs, stride, offsets)

    @property
    def origins(self) -> list[int]:
        """The least offset of each phase."""
        descending = sorted(self.offsets, reverse=True)
        return sorted({offset % self.stride: offset for offset in descending}.values())

    def place(self, offset: int) -> tuple[int, int]:
        """The number of an offset's phase, and how many strides it lies beyond its origin."""
        phase = [origin % self.stride for origin in self.origins].index(offset % self.stride)
        return phase, (offset - self.origins[phase]) // self.stride


class Method(NamedTuple):
    """What is compiled in about the packing."""

    is_shift: bool  # the input's rows are already as far apart as a copy's
    step: int | None

    @classmethod
    def of(cls, rows: Window, columns: Window) -> "Method":
        is_shift = rows.stride == columns.stride == 1 and columns.inputs == columns.outputs
        return cls(is_shift, known_step(columns.stride))


class Patches(NamedTuple):
    """Sizes for `pack`."""

    height: Size
    width: Size
    out_width: Size
    row_stride: Size
    column_stride: Size
    halo: Size  # rows that a copy holds beyond its band
    pitch: Size  # elements from copy to copy
    copies: Size
    origins: Size  # a table of the first row and column of each copy

    @classmethod
    def of(cls, simd: Simd, rows: Window, columns: Window, band: int) -> "Patches":
        halo = max(rows.place(offset)[1] for offset in rows.offsets)
        pitch = spread_pitch(simd, (band + halo) * columns.outputs + simd.lanes)  # one overhangs
        origins = np.array([(row, column) for row in rows.origins for column in columns.offsets])
        sizes = rows.inputs, columns.inputs, columns.outputs, rows.stride, columns.stride
        return cls(*sizes, halo, pitch, len(origins), origins)

    @property
    def channel_size(self) -> Size:
        return self.copies * self.pitch

    def tap_offsets(self, rows: Window, columns: Window, channels: int) -> np.ndarray:
        """Where the run of each [channel, filter row, filter column] starts in packed memory."""
        taps = len(columns.offsets)
        places = map(rows.place, rows.offsets)
        starts = [phase * taps * self.pitch + shift * self.out_width for phase, shift in places]
        by_channel, by_column = (
            np.arange(channels) * self.channel_size,
            np.arange(taps) * self.pitch,
        )
        return by_channel[:, None, None] + np.array(starts)[:, None] + by_column

    def pack(
        self,
        simd: Simd,
        method: Method,
        image: Pointer,
        channels: Value,
        band: tuple[Value, Value],
        to: Pointer,
    ) -> None:
        """Emit the packing for a band: the first of some output rows, and their number."""
        rows, area = band[1] + self.halo, self.height * self.width
        for channel in loop(channels):
            for copy in loop(self.copies):
                top = band[0] * self.row_stride + self.origins[2 * copy]
                places = image + channel * area, to + (channel * self.copies + copy) * self.pitch
                if method.is_shift:
                    self._shift(simd, *places, top, self.origins[2 * copy + 1], rows)
                else:
                    self._sample(simd, *places, top, self.origins[2 * copy + 1], rows, method.step)

    def _shift(
        self, simd: Simd, plane: Pointer, to: Pointer, top: Value, left: Value, rows: Value
    ) -> None:
        """Copy all rows as one run, and then clear what wrapped round from row to row."""
        width, area = self.width, self.height * self.width
        size, origin = rows * width, top * width + left
        start = minimum(maximum(maximum(-top, 0) * width, -origin), size)
        stop = maximum(minimum(minimum(self.height - top, rows) * width, area - origin), start)
        # Each store may overhang, into what the next one overwrites.
        for at in loop(start, step=simd.lanes):
            simd.store(to + at, simd.splat(0))
        for at, mask in simd.spans(stop, start):
            prefetch(plane + area + origin + at)
            simd.store(to + at, simd.load(plane + origin + at, mask))
        for at in loop(size, stop, simd.lanes):
            simd.store(to + at, simd.splat(0))
        first = select(left < 0, 0, maximum(width - left, 0))
        for column in loop(select(left < 0, minimum(-left, width), width), first):
            for at in loop(size, column, width):
                to[at] = 0

    def _sample(
        self,
        simd: Simd,
        plane: Pointer,
        to: Pointer,
        top: Value,
        left: Value,
        rows: Value,
        step: int | None,
    ) -> None:
        stride, width = step or self.column_stride, round_up(self.out_width, simd.lanes)
        # From the right, so that what overhangs into the next row is overwritten later.
        for done in loop(width, step=simd.lanes):
            column = width - simd.lanes - done
            start = column * stride + left
            read = simd.row_reader(start, self.width, stride, 0)
            for row in loop(rows):
                source = top + row * self.row_stride
                prefetch(plane + (source + self.height) * self.width + start)
                for inside in cases(source.indexes(self.height)):
                    vector = read(plane + source * self.width) if inside else simd.splat(0)
                    simd.store(to + row * self.out_width + column, vector)
