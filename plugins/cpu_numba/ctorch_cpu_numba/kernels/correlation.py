"""Filters sliding over dense NCHW images: the forward convolution, and the input's gradient.

The tile's rows are output channels, and its vectors run along the pixels of a band.
"""

from math import gcd
from typing import NamedTuple

import numpy as np

from ..native import pool
from ..native.control import blocks, when
from ..native.launcher import Launch
from ..native.simd import Mask, Simd, known_step
from ..native.tasks import Effort, Size, Staged, Task, ceil_div, even_block, round_up
from ..native.values import Index, Pointer, Value, Variable, minimum
from .patches import Patches, Window
from .tiles import Tile
from .walks import DType

PACKED_BYTES = 128 << 10  # of a band, which stays in the second-level cache
FEWEST_PIXELS = 192  # in a band: with fewer, the filters would be fetched too often
FILTER_BYTES = 96 << 10  # of the filters that sweep a band together
MOST_FILTERS = 32  # more streams of output would defeat the prefetcher


class Channels(NamedTuple):
    """The counts of inputs and outputs are those of one group."""

    images: Size
    groups: Size
    inputs: Size
    outputs: Size


def plan_correlation(
    dtype: DType, channels: Channels, rows: Window, columns: Window, taps: np.ndarray, area: int
) -> Launch:
    """A launch of (input, weight, bias or None, out), all dense.

    Each pair of channels has `area` weights, and `taps[i, j]` says which of them goes with the
    windows' i-th row and j-th column.
    """
    simd, outputs = Simd.of(dtype), channels.outputs
    tile = Tile.widest(simd, min(outputs, 4 if simd.registers <= 16 else 6))
    copies = channels.inputs * len(rows.origins) * len(columns.offsets)
    pixels = max(FEWEST_PIXELS, PACKED_BYTES // (copies * dtype.itemsize))
    # Bands and shares leave the order of each sum alone, so they may follow the number of threads.
    shortage = ceil_div(4 * pool.size(), channels.images * channels.groups)
    pixels = min(pixels, max(FEWEST_PIXELS, rows.outputs * columns.outputs // shortage))
    whole_vectors = simd.lanes // gcd(simd.lanes, columns.outputs)
    limit = ceil_div(pixels, columns.outputs)
    band = even_block(rows.outputs, limit, whole_vectors if limit >= whole_vectors else 1)
    band = min(band, rows.outputs)
    bands = ceil_div(rows.outputs, band)
    share = even_block(outputs, max(MOST_FILTERS, outputs // ceil_div(shortage, bands)), tile.rows)

    patches = Patches.of(simd, rows, columns, band)
    weights = np.arange(channels.inputs)[:, None, None] * area + taps
    steps = np.stack([weights, patches.tap_offsets(rows, columns, channels.inputs)], axis=-1)
    filters = min(MOST_FILTERS, FILTER_BYTES // (channels.inputs * area * dtype.itemsize))
    planes = channels.images * channels.groups
    vectors = planes * round_up(rows.outputs * columns.outputs, simd.lanes) / simd.lanes
    effort = Effort(
        planes * bands * ceil_div(outputs, share),
        vectors * (outputs * (weights.size / 2 + 2) + 2 * copies),
        channels.inputs * patches.channel_size * dtype.itemsize,
    )
    return correlate_band.bind(
        tile,
        known_step(columns.stride),
        effort=effort,
        channels=channels,
        patches=patches,
        out_height=rows.outputs,
        cuts=(band, share, even_block(share, filters, tile.rows)),
        filter_size=channels.inputs * area,
        depth=weights.size,
        steps=steps,
    )


@Staged
def correlate_band(
    task: Task,
    tile: Tile,
    step: int | None,
    *,
    channels: Channels,
    patches: Patches,
    out_height: Value,
    cuts: tuple[Value, Value, Value],
    filter_size: Value,
    depth: Value,
    steps: Pointer,
) -> None:
    simd, (band, share, sweep) = tile.simd, cuts
    input, weight, bias, out = task.pointers(simd.element, 4)
    packed, plane = task.scratch(simd.element), out_height * patches.out_width
    grid = channels.groups, ceil_div(out_height, band), ceil_div(channels.outputs, share)
    image, group, band_number, share_number = task.coordinates(*grid)
    top, first = band_number * band, share_number * share
    rows = minimum(out_height - top, band)
    input += (image * channels.groups + group) * channels.inputs * patches.height * patches.width
    out += image * channels.groups * channels.outputs * plane + top * patches.out_width
    patches.pack(simd, step, input, channels.inputs, (top, rows), packed)

    def multiply_tile(channel: Value, height: Value, pixel: Value, width: Value) -> None:
        def finish(row: Index, column: Index, sums: Value, mask: Mask) -> None:
            total = Variable(sums)
            with when(bias.present):
                total.value += bias[channel + row]
            simd.store(out + (channel + row) * plane + pixel + column, total.value, mask)

        tile.multiply(
            (height, width, depth),
            lambda row, k: (weight + (channel + row) * filter_size)[steps[2 * k]],
            lambda column, k: simd.load(packed + pixel + steps[2 * k + 1] + column),
            finish,
        )

    for start, filters in blocks(minimum(channels.outputs - first, share), sweep):
        for pixel, width in blocks(rows * patches.out_width, tile.columns):
            for offset, height in blocks(filters, tile.rows):
                channel = group * channels.outputs + first + start + offset
                multiply_tile(channel, height, pixel, width)
