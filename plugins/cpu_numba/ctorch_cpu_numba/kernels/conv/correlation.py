"""Filters sliding over dense NCHW images: the forward convolution, and the input's gradient.

The tile's rows are output channels, and its vectors run along the pixels of a band.
"""

from math import gcd
from typing import NamedTuple

import numpy as np

from ...codegen.control import blocks, loop, when
from ...codegen.simd import Simd, prefetch
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, even_block
from ...codegen.values import Index, Pointer, Value, minimum, select
from ...runtime import pool
from ...runtime.launcher import Launch
from ...runtime.layout import LINE_BYTES
from ..loops.walks import Array, DType
from ..matmul.epilogues import PLAIN, Ending, Finisher, Recipe
from ..matmul.tiles import Bias, Destination, Extents, Tile
from .patches import Method, Patches, Window

SLAB_TAPS = 144  # summed in registers: their patches stay in the first-level cache
BAND_BYTES = 128 << 10  # of a band's patches and sums, which stay in the second-level cache
FEWEST_PIXELS = 96  # in a band: with fewer, the filters would be fetched too often
FILTERS_TOGETHER = 32  # more streams of output would defeat the prefetcher


class Channels(NamedTuple):
    """The counts of inputs and outputs are those of one group."""

    images: Size
    groups: Size
    inputs: Size
    outputs: Size


class Filters(NamedTuple):
    """Where a dense weight keeps each element."""

    group: Size
    output: Size
    input: Size


def plan_correlation(
    dtype: DType,
    channels: Channels,
    rows: Window,
    columns: Window,
    filters: Filters,
    taps: Array,
    ending: Ending = PLAIN,
) -> Launch:
    """A launch of (input, weight, bias or None, out), all dense.

    `taps[i, j]` is the place in a filter of the weight for the windows' i-th row and j-th column.
    """
    simd, outputs = Simd.of(dtype), channels.outputs
    tile = Tile.widest(simd, min(outputs, 4 if simd.registers <= 16 else 6))
    slab = even_block(channels.inputs, SLAB_TAPS // taps.size)
    copies = len(rows.origins) * len(columns.offsets)
    # Bands and shares leave the order of each sum alone, so they may follow the number of threads.
    planes, plane = channels.images * channels.groups, rows.outputs * columns.outputs
    shortage = ceil_div(4 * pool.size(), planes)
    pixel_bytes = (slab * copies + outputs * (slab < channels.inputs)) * dtype.itemsize
    pixels = max(FEWEST_PIXELS, min(BAND_BYTES // pixel_bytes, plane // shortage))
    whole_vectors = simd.lanes // gcd(simd.lanes, columns.outputs)
    limit = ceil_div(pixels, columns.outputs)
    band = even_block(rows.outputs, limit, whole_vectors if limit >= whole_vectors else 1)
    band = min(band, rows.outputs)
    bands = ceil_div(rows.outputs, band)
    fewest = min(FILTERS_TOGETHER, ceil_div(outputs * planes * bands, pool.size()))
    limit = max(fewest, outputs // ceil_div(shortage, bands))
    share = even_block(outputs, limit, tile.rows)

    patches = Patches.of(simd, rows, columns, band)
    weights = np.arange(slab)[:, None, None] * filters.input + taps
    per_vector = outputs * (channels.inputs * taps.size / 2 + 2) + 2 * channels.inputs * copies
    effort = Effort(
        planes * bands * ceil_div(outputs, share),
        planes * ceil_div(plane, simd.lanes) * per_vector,
        slab * patches.channel_size * dtype.itemsize,
    )
    return correlate_band.bind(
        tile,
        Method.of(rows, columns),
        ending.recipe,
        effort=effort,
        ending=ending.strides,
        channels=channels,
        patches=patches,
        filters=filters,
        out_height=rows.outputs,
        cuts=(band, share, even_block(share, FILTERS_TOGETHER, tile.rows), slab),
        distant=channels.groups * filters.group * dtype.itemsize > BAND_BYTES,
        taps=taps.size,
        steps=np.stack([weights, patches.tap_offsets(rows, columns, slab)], axis=-1),
    )


@Staged
def correlate_band(
    task: Task,
    tile: Tile,
    method: Method,
    recipe: Recipe | None,
    *,
    ending: tuple[tuple[Value, Value], ...],
    channels: Channels,
    patches: Patches,
    filters: Filters,
    out_height: Value,
    cuts: tuple[Value, Value, Value, Value],
    distant: Value,
    taps: Value,
    steps: Pointer,
) -> None:
    """`steps` has the offsets of the weight and of the packed run, for each tap of a slab."""
    simd, (band, share, sweep, slab) = tile.simd, cuts
    input, weight, bias = task.pointers(simd.element, 3)
    finisher = Finisher(task, simd, recipe, ending)
    out, packed = finisher.out, task.scratch(simd.element)
    plane, in_plane = out_height * patches.out_width, patches.height * patches.width
    grid = channels.groups, ceil_div(out_height, band), ceil_div(channels.outputs, share)
    image, group, band_number, share_number = task.coordinates(*grid)
    top, first = band_number * band, share_number * share
    rows = minimum(out_height - top, band)
    input += (image * channels.groups + group) * channels.inputs * in_plane
    out += (image * channels.groups + group) * channels.outputs * plane + top * patches.out_width

    def multiply_tile(source: Value, target: Value, pixel: Value, extents: Extents) -> None:
        corner = weight + group * filters.group + source * filters.input

        def place(row: Index, k: Value, more: int = 0) -> Pointer:
            return corner + (target + row) * filters.output + (steps + 2 * k)[2 * more]

        # Large weights come from beyond the second-level cache, so fetch the next tile's now.
        with when((distant > 0) & pixel.equals(0)):
            for k in loop(extents[2], step=LINE_BYTES // 2 // simd.itemsize):
                for row in range(tile.rows):
                    prefetch(place(tile.rows + row, k))
        destination = Destination(
            out + target * plane + pixel,
            plane,
            source.equals(0),
            Bias(bias.present, lambda row, *_: bias[group * channels.outputs + target + row]),
        )
        tile.multiply(
            extents,
            place,
            lambda column, k, more: packed + pixel + (steps + 2 * k)[2 * more + 1] + column,
            destination,
        )
        if recipe:
            for line in loop(select(source + slab >= channels.inputs, extents[0], 0)):
                channel = group * channels.outputs + target + line
                at = image, channel, top * patches.out_width + pixel
                finisher.rewrite(destination.corner + line * plane, at, extents[1])

    for source, sources in blocks(channels.inputs, slab):
        patches.pack(simd, method, input + source * in_plane, sources, (top, rows), packed)
        for start, count in blocks(minimum(channels.outputs - first, share), sweep):
            for pixel, width in tile.column_blocks(rows * patches.out_width):
                for offset, height in blocks(count, tile.rows):
                    extents = height, width, sources * taps
                    multiply_tile(source, first + start + offset, pixel, extents)
