"""Which method computes a convolution: the cheapest by a rough model of its cycles.

The model's constants were fitted to timings on AVX-512. It ignores the number of threads, since
methods round differently.
"""

from enum import Enum, auto
from functools import partial

from ...codegen.tasks import ceil_div, round_up
from ...runtime.keeping import is_worth_keeping
from . import winograd
from .geometry import Geometry
from .small_images import is_small_image
from .stencils import SUMS, is_stencil
from .transforms import LARGE, SMALL

MOST_LARGE_CHANNELS = 256  # with more, the larger transform would round too coarsely
# Cycles for a vector: to multiply and add it, to move it to or from a plane, to copy it to the
# other layout, and to transform it.
SUM, MOVE, COPY, TRANSFORM = 0.6, 20, 25, 7
FETCH = 5  # cycles for a vector of a kept weight, which comes from memory
NEAR_VECTORS = 1 << 14  # more than this leave the second-level cache


class Method(Enum):
    PRODUCT = auto()  # a matrix product, for 1x1 filters on channels-last images
    PATCHES = auto()  # vectors along the pixels of channels-first images
    STENCIL = auto()  # the same, depthwise
    LINKS = auto()  # for tiny images
    DIRECT = auto()  # vectors along the channels
    SMALL_WINOGRAD = auto()
    LARGE_WINOGRAD = auto()


POINTS = {Method.SMALL_WINOGRAD: SMALL, Method.LARGE_WINOGRAD: LARGE}


def choose(geometry: Geometry, backward: bool | None, is_kept: bool = False) -> Method:
    """`backward` is None for the weight's gradient. A weight that `is_kept` may stay packed."""
    possible = (method for method in Method if _is_possible(geometry, backward, method))
    return min(possible, key=partial(_cycles, geometry, backward, is_kept))


def _is_possible(geometry: Geometry, backward: bool | None, method: Method) -> bool:
    _, channels, rows, columns, layouts = geometry
    # These two add up in their results. The third masks each load, which for 16 bits needs AVX-512.
    if geometry.simd.half and (
        method in (Method.PATCHES, Method.LINKS)
        or (method is Method.STENCIL and geometry.simd.lanes < 16)
    ):
        return False
    if method is Method.STENCIL:
        return backward is not None and is_stencil(channels, rows, columns)
    if method is Method.LINKS:
        return is_small_image(channels, rows, columns)
    if method is Method.PRODUCT:
        is_plain = rows.offsets == columns.offsets == (0,)
        # A strided gradient of the input would take two more passes, and no epilogue.
        is_spread = backward and rows.stride * columns.stride > 1
        return is_plain and not is_spread and channels.groups == 1 and all(layouts)
    if method is Method.LARGE_WINOGRAD and max(channels[2:]) > MOST_LARGE_CHANNELS:
        return False
    return method not in POINTS or (winograd.suits(geometry) and not geometry.is_depthwise)


def _cycles(geometry: Geometry, backward: bool | None, is_kept: bool, method: Method) -> float:
    if method is Method.PRODUCT:
        return 0
    if method in (Method.PATCHES, Method.STENCIL):
        return _along_pixels(geometry, backward, method is Method.STENCIL)
    _, (images, groups, inputs, outputs), rows, columns, _ = geometry
    lanes, pixels = geometry.simd.lanes, geometry.pixels
    if geometry.is_depthwise:
        moved = images * rows.inputs * columns.inputs + pixels
        return float(ceil_div(groups, lanes) * (pixels * geometry.taps * 0.8 + moved * MOVE))
    planes = ceil_div(inputs, lanes), ceil_div(outputs, lanes)
    moves = MOVE * (images * rows.inputs * columns.inputs * planes[0] + pixels * planes[1])
    if columns.inputs * len(rows.offsets) * sum(planes) > NEAR_VECTORS:  # blocks have whole rows
        moves *= 3
    depth, width = (outputs, planes[0]) if backward else (inputs, planes[1])

    def packing(filters: int, uses: int, near: int, far: int) -> int:
        nbytes = groups * filters * lanes * geometry.simd.itemsize
        if is_kept and not geometry.simd.half and is_worth_keeping(nbytes, uses):
            return filters * FETCH
        return filters * (near if filters < NEAR_VECTORS else far)

    if method in POINTS:
        size, slots = POINTS[method].outputs, POINTS[method].inputs ** 2
        cells = images * ceil_div(rows.outputs, size) * ceil_div(columns.outputs, size)
        filters = slots * round_up(depth, lanes) * width
        work = round_up(cells, 4) * (filters * SUM + slots * sum(planes) * TRANSFORM)
        return float(groups * (work + moves + packing(filters, cells, 15, 45)))
    filters = geometry.taps * round_up(depth, 4) * width
    if geometry.pairs:  # Either two channels or, for the weight's gradient, two images are joined.
        share = ceil_div(images, 2) / images if backward is None else 0.5
        pixels, moves = round(pixels * share), moves * (1 + share) / 2
    if method is Method.LINKS:
        share = _unpadded_share(geometry)
        return float(pixels * filters * SUM * share + 4 * moves + filters * 50 + 200_000)
    work = pixels * filters * (SUM if width > 1 else 0.8)  # one vector needs a load for each sum
    return float(groups * (work + moves + packing(filters, pixels, 20, 70)))


def _along_pixels(geometry: Geometry, backward: bool | None, is_stencil: bool) -> float:
    _, (images, groups, inputs, outputs), rows, columns, layouts = geometry
    lanes, filters = geometry.simd.lanes, inputs * outputs * geometry.taps
    sizes = inputs * rows.inputs * columns.inputs, outputs * rows.outputs * columns.outputs
    copied = sum(size for size, is_last in zip(sizes, layouts, strict=True) if is_last)
    whole = ceil_div(rows.outputs * columns.outputs, lanes)
    by_row = rows.outputs * ceil_div(columns.outputs, lanes)
    area = rows.stride * columns.stride
    if is_stencil:
        vectors = max(rows.outputs, SUMS) * ceil_div(columns.outputs, lanes)  # of a whole block
        work = vectors * (geometry.taps * 0.8 + 6 + 6 * area) + 50
    else:
        copies = len(rows.origins) * len(columns.offsets) * (outputs if backward else inputs)
        packing = copies * (whole * 5 if area == 1 or backward else by_row * 9)
        work = whole * (filters * 0.66 + 6 * (inputs + outputs)) + packing + 20 * copies
        if backward is None:
            work += filters * (0.1 * whole + 10 * whole * lanes / 1024 + 10 / images) + 100
        elif backward and area > 1:  # the phases are interleaved an element at a time
            work += sizes[0] * min(geometry.taps / area, 1) * 3
    return float(groups * (images * (work + copied / lanes * COPY) + filters / lanes * 25))


def _unpadded_share(geometry: Geometry) -> float:
    """Of all the taps of all the outputs, those that meet the image."""
    share = 1.0
    for inputs, outputs, stride, offsets in geometry.rows, geometry.columns:
        places = [output * stride + offset for output in range(outputs) for offset in offsets]
        share *= sum(0 <= place < inputs for place in places) / len(places)
    return share
