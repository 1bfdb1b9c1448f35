"""Which method computes a convolution. The choice never depends on the number of threads."""

from enum import Enum, auto

from . import winograd
from .geometry import Geometry
from .small_images import is_small_image
from .stencils import is_stencil

FEWEST_PIXELS = 128  # in the batch, to repay packing the weight
MOST_LARGE_CHANNELS = 256  # with more, the larger transform would round too coarsely


class Method(Enum):
    PATCHES = auto()  # vectors along the pixels, for channels-first images
    STENCIL = auto()  # the same, depthwise
    LINKS = auto()  # for tiny images
    PRODUCT = auto()  # for 1x1 filters on channels-last images
    DIRECT = auto()  # vectors along the channels
    SMALL_WINOGRAD = auto()
    LARGE_WINOGRAD = auto()


def is_possible(method: Method, geometry: Geometry, backward: bool | None) -> bool:
    """`backward` is None for the weight's gradient."""
    _, channels, rows, columns, layouts = geometry
    match method:
        case Method.STENCIL:
            return backward is not None and is_stencil(channels, rows, columns)
        case Method.LINKS:
            return is_small_image(channels, rows, columns)
        case Method.PRODUCT:
            is_plain = all(each.offsets == (0,) and each.stride == 1 for each in (rows, columns))
            return is_plain and channels.groups == 1 and all(layouts)
        case Method.SMALL_WINOGRAD | Method.LARGE_WINOGRAD:
            return winograd.suits(geometry) and not geometry.is_depthwise
    return True


def choose(geometry: Geometry, backward: bool | None) -> Method:
    return next(
        each for each in _ranked(geometry, backward) if is_possible(each, geometry, backward)
    )


def _ranked(geometry: Geometry, backward: bool | None) -> list[Method]:
    (inputs, outputs), lanes = geometry.sides(bool(backward)), geometry.simd.lanes
    is_last = any(geometry.layouts)
    if geometry.is_depthwise:
        return [Method.DIRECT] if is_last else [Method.STENCIL, Method.PATCHES]
    methods = [Method.PRODUCT]
    if min(inputs, outputs) >= max(lanes, 16) and geometry.pixels >= FEWEST_PIXELS:
        methods.append(
            Method.LARGE_WINOGRAD if max(inputs, outputs) <= 128 else Method.SMALL_WINOGRAD
        )
    if is_last and outputs >= lanes // 2:
        methods.append(Method.DIRECT)
    return [*methods, Method.LINKS, Method.PATCHES]
