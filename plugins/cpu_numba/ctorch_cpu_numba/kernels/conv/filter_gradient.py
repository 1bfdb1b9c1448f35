"""The gradient of a convolution's weight: dot products of gradient planes with packed patches.

Both run along the pixels, so neither is transposed, and a depthwise filter wastes no lanes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...codegen.control import blocks, loop, when
from ...codegen.simd import Simd, reduce_lanes
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, even_block
from ...codegen.values import Pointer, Value, minimum, select
from ...runtime import pool
from ...runtime.arrays import empty
from ..elementwise.reductions import plan_row_sum
from ..loops.walks import Array, DType
from ..matmul.tiles import Tile, accumulate
from .correlation import Channels
from .patches import Method, Patches, Window

SLAB_BYTES = 4096  # of pixels summed in registers: a tile's gradients stay in the first-level cache
PACKED_BYTES = 192 << 10
UNITS = 32  # fixed, as it decides the order of the sums


class Slabs(NamedTuple):
    """A slab is a band of one large image, or several small images. A chunk is a run of slabs."""

    images: Size
    rows: Size
    total: Size
    chunks: Size


def plan_filter_gradient(
    dtype: DType, channels: Channels, rows: Window, columns: Window
) -> Callable[[Array, Array, Array], None]:
    """A function of (grad, input, out), all dense."""
    simd, area = Simd.of(dtype), len(rows.offsets) * len(columns.offsets)
    tile = Tile.widest(simd, min(channels.outputs, 4), limit=9)
    tile = tile._replace(vectors=even_block(channels.inputs * area, tile.vectors))
    pixels = SLAB_BYTES // dtype.itemsize
    band = even_block(rows.outputs, pixels // columns.outputs)
    images = even_block(channels.images, pixels // (rows.outputs * columns.outputs))
    total = ceil_div(channels.images, images) * ceil_div(rows.outputs, band)
    patches = Patches.of(simd, rows, columns, band)
    channel_bytes = images * patches.channel_size * dtype.itemsize
    limit = min(PACKED_BYTES // channel_bytes, ceil_div(channels.inputs * total, UNITS))
    block = even_block(channels.inputs, limit, tile.vectors // np.gcd(tile.vectors, area))
    parts = channels.groups * ceil_div(channels.inputs, block)
    chunks = min(total, ceil_div(UNITS, parts))
    size = channels.groups * channels.outputs * channels.inputs * area
    cycles = size * channels.images * (rows.outputs * columns.outputs / simd.lanes + 2)
    # Each output has sums of its own, so their shares may follow the number of threads.
    share = even_block(
        channels.outputs, ceil_div(channels.outputs * chunks * parts, pool.size()), tile.rows
    )
    launch = sum_patches.bind(
        tile,
        Method.of(rows, columns),
        effort=Effort(
            chunks * parts * ceil_div(channels.outputs, share), cycles, block * channel_bytes
        ),
        channels=channels,
        patches=patches,
        slabs=Slabs(images, band, total, chunks),
        out_height=rows.outputs,
        block=block,
        share=share,
        area=area,
        offsets=patches.tap_offsets(rows, columns, block),
    )
    if chunks == 1:
        return launch
    add_chunks = plan_row_sum(dtype.itemsize, chunks, size)

    def run(grad: Array, input: Array, out: Array) -> None:
        partial = empty((chunks, size), dtype)
        launch(grad, input, partial)
        add_chunks(partial, out)

    return run


@Staged
def sum_patches(
    task: Task,
    tile: Tile,
    method: Method,
    *,
    channels: Channels,
    patches: Patches,
    slabs: Slabs,
    out_height: Value,
    block: Value,
    share: Value,
    area: Value,
    offsets: Pointer,
) -> None:
    simd, (_, groups, inputs, outputs) = tile.simd, channels
    grad, input, out = task.pointers(simd.element, 3)
    packed, packed_image = task.scratch(simd.element), block * patches.channel_size
    grid = groups, ceil_div(inputs, block), ceil_div(outputs, share)
    chunk, group, block_number, share_number = task.coordinates(*grid)
    first, first_output = block_number * block, share_number * share
    count = minimum(inputs - first, block)
    plane, in_plane = out_height * patches.out_width, patches.height * patches.width
    out += ((chunk * groups + group) * outputs * inputs + first) * area
    start, stop = ((chunk + end) * slabs.total // slabs.chunks for end in (0, 1))

    for slab in loop(stop, start):
        image, top = divmod(slab, ceil_div(out_height, slabs.rows))
        image, top = image * slabs.images, top * slabs.rows
        images = minimum(channels.images - image, slabs.images)
        rows = minimum(out_height - top, slabs.rows)
        for i in loop(images):
            source = input + (((image + i) * groups + group) * inputs + first) * in_plane
            patches.pack(simd, method, source, count, (top, rows), packed + i * packed_image)
        planes = grad + (image * groups + group) * outputs * plane + top * patches.out_width
        for offset, height in blocks(minimum(outputs - first_output, share), tile.rows):
            channel = first_output + offset
            # Beyond an edge, the last row or tap is computed again and then dropped.
            grads = [planes + (channel + minimum(height - 1, i)) * plane for i in range(tile.rows)]
            for tap, width in blocks(count * area, tile.vectors):
                runs = [packed + offsets[tap + minimum(width - 1, j)] for j in range(tile.vectors)]
                sums = tile.zeros()
                for i in loop(images):
                    leaps = i * groups * outputs * plane, i * packed_image
                    for pixel, mask in simd.spans(rows * patches.out_width):
                        vectors = [simd.load(run + leaps[1] + pixel, mask) for run in runs]
                        factors = (simd.load(each + leaps[0] + pixel, mask) for each in grads)
                        accumulate(sums, factors, vectors)
                for row, row_sums in enumerate(sums):
                    target = out + (channel + row) * inputs * area + tap
                    for column, total in enumerate(row_sums):
                        with when((height > row) & (width > column)):
                            earlier = select(slab > start, target[column], 0)
                            target[column] = earlier + reduce_lanes(total.value, Value.__add__)
