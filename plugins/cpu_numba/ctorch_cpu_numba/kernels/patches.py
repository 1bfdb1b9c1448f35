"""Packs an image so that each tap of a filter sees one contiguous run of output pixels.

A band of a channel is copied once for each filter column (and for each row phase of a stride),
shifted, padded, and exactly as wide as the output. Taps in different filter rows share a copy,
a whole number of rows apart. So a 3x3 filter needs three copies where im2col needs nine.
"""

from typing import NamedTuple

import numpy as np

from ..native.control import cases, loop
from ..native.simd import Simd
from ..native.tasks import Size, ceil_div, round_up
from ..native.values import Pointer, Value

LINE_BYTES = 64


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
        # Room for an overhanging vector, and an odd number of lines to spread over cache sets.
        line = LINE_BYTES // simd.itemsize
        pitch = (ceil_div((band + halo) * columns.outputs + simd.lanes, line) | 1) * line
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
        step: int | None,
        image: Pointer,
        channels: Value,
        band: tuple[Value, Value],
        to: Pointer,
    ) -> None:
        """Emit the packing for a band: the first of some output rows, and their number."""
        first_row, rows = band
        stride, width = step or self.column_stride, round_up(self.out_width, simd.lanes)
        for channel in loop(channels):
            plane = image + channel * self.height * self.width
            for copy in loop(self.copies):
                top = first_row * self.row_stride + self.origins[2 * copy]
                target = to + (channel * self.copies + copy) * self.pitch
                # From the right, so that what overhangs into the next row is overwritten later.
                for done in loop(width, step=simd.lanes):
                    column = width - simd.lanes - done
                    start = column * stride + self.origins[2 * copy + 1]
                    read = simd.row_reader(start, self.width, stride, 0)
                    for row in loop(rows + self.halo):
                        source = top + row * self.row_stride
                        for inside in cases(source.indexes(self.height)):
                            vector = read(plane + source * self.width) if inside else simd.splat(0)
                            simd.store(target + row * self.out_width + column, vector)
