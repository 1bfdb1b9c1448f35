"""conv2d and its two gradients. A result is channels-last if the images that it comes from are."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from ...codegen.tasks import planner
from ...runtime.arrays import empty
from ...runtime.keeping import expects_copy
from ...runtime.launcher import Launch
from ..elementwise.pointwise import assign, dense
from ..loops.walks import Array, DType, Shape
from ..matmul.epilogues import PLAIN, Ending, Epilogue, Result, produce
from ..matmul.gemm import plan_gemm, takes_ending
from ..matmul.panels import Factor
from .choose import POINTS, Method, choose
from .correlation import Channels, Filters, plan_correlation
from .direct import plan_direct, plan_direct_gradient
from .filter_gradient import plan_filter_gradient
from .geometry import Geometry
from .layouts import image_result, is_channels_last, relaid
from .outliers import guarded
from .patches import Window
from .small_images import plan_linked_gradient, plan_linked_product
from .stencils import plan_stencil
from .winograd import plan_winograd, plan_winograd_gradient

Pair: TypeAlias = tuple[int, int]

ENDINGS_KEPT = 16
NEED_CHANNELS_FIRST = Method.PATCHES, Method.STENCIL


def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None,
    *settings: Any,
    epilogue: Epilogue | None = None,
) -> Any:
    """The settings, here and below, are stride, padding, dilation and groups."""
    if not (input.size and weight.size):
        return NotImplemented
    bias = bias if bias is None else dense(bias)
    return _convolve(input, weight, bias, input.shape, settings, False, epilogue)


def conv2d_backward_input(
    grad: Array, weight: Array, input_shape: Shape, *settings: Any, epilogue: Epilogue | None = None
) -> Any:
    if not (grad.size and weight.size) or 0 in input_shape:
        return NotImplemented
    return _convolve(grad, weight, None, input_shape, settings, True, epilogue)


def conv2d_backward_weight(grad: Array, input: Array, weight_shape: Shape, *settings: Any) -> Any:
    if not (grad.size and input.size):
        return NotImplemented
    layouts = is_channels_last(input), is_channels_last(grad)
    run, layouts = _plan_backward_weight(grad.dtype, input.shape, weight_shape, settings, layouts)
    out = empty(weight_shape, grad.dtype)
    run(relaid(grad, layouts[1]), relaid(input, layouts[0]), out)
    return out


def _convolve(
    images: Array,
    weight: Array,
    bias: Array | None,
    input_shape: Shape,
    settings: tuple[Any, ...],
    backward: bool,
    epilogue: Epilogue | None,
) -> Array:
    reads_last = is_channels_last(images)
    layouts = reads_last, is_channels_last(epilogue.outputs[0]) if epilogue else reads_last
    problem = images.dtype, input_shape, weight.shape, settings, layouts, backward
    reads_last, result, plan = _plan(*problem, expects_copy(weight) and weight.flags.c_contiguous)
    operands = relaid(images, reads_last), dense(weight), bias
    if epilogue:
        return produce(result, plan, operands, epilogue)
    out, launch = result.empty(), plan(PLAIN)
    assert launch is not None
    launch(*operands, out)
    return relaid(out, True) if layouts[1] else out


def _geometry(
    dtype: DType,
    shape: Shape,
    weight_shape: Shape,
    settings: tuple[Any, ...],
    layouts: tuple[bool, bool],
) -> Geometry:
    *spacings, groups = settings
    rows, columns = map(Window.of, shape[2:], weight_shape[2:], *spacings)
    channels = Channels(shape[0], groups, weight_shape[1], weight_shape[0] // groups)
    return Geometry(dtype, channels, rows, columns, layouts)


def _layout(geometry: Geometry) -> tuple[Filters, Array]:
    taps = np.arange(geometry.taps).reshape(len(geometry.rows.offsets), -1)
    size = geometry.channels.inputs * taps.size
    return Filters(geometry.channels.outputs * size, size, taps.size), taps


@planner
def _plan(
    dtype: DType,
    shape: Shape,
    weight_shape: Shape,
    settings: tuple[Any, ...],
    layouts: tuple[bool, bool],
    backward: bool,
    is_kept: bool,
) -> tuple[bool, Result, Callable[[Ending], Launch | None]]:
    """Whether the images must be channels-last, how the result lies, and a plan for any ending."""
    sides = layouts[::-1] if backward else layouts
    geometry = _geometry(dtype, shape, weight_shape, settings, sides)
    method = choose(geometry, backward, is_kept)
    if method in NEED_CHANNELS_FIRST:
        layouts = False, False
    if not backward:
        shape = shape[0], weight_shape[0], geometry.rows.outputs, geometry.columns.outputs
    result = image_result(dtype, shape, layouts[1])
    if method is Method.PRODUCT:
        result = result._replace(nesting=((), (0, 2, 3), (1,)))
    return (
        layouts[0],
        result,
        lru_cache(ENDINGS_KEPT)(partial(_plan_method, method, geometry, backward)),
    )


def _plan_method(
    method: Method, geometry: Geometry, backward: bool, ending: Ending
) -> Launch | None:
    dtype, channels, rows, columns, _ = geometry
    if method in POINTS:
        launch = plan_winograd(geometry, POINTS[method], backward, ending)
        return guarded(dtype, launch, partial(plan_direct, geometry, backward, ending))
    if method is Method.DIRECT:
        return plan_direct(geometry, backward, ending)
    if method is Method.STENCIL:
        return plan_stencil(dtype, channels, rows, columns, backward, ending)
    if method is Method.PRODUCT:
        depth, width = geometry.sides(backward)
        extents, left = (geometry.pixels, width, depth), Factor(depth, 1)
        if ending.recipe and not takes_ending(extents, left):
            return None
        right = Factor(1, width) if backward else left
        multiply = plan_gemm(dtype, extents, left, right, None, ending)
        return lambda images, *rest: multiply(_sampled(geometry, images), *rest)
    if method is Method.LINKS:
        return None if ending.recipe else plan_linked_product(*geometry[:4], backward)
    if backward:
        return _plan_phases(geometry, ending)
    return plan_correlation(dtype, channels, rows, columns, *_layout(geometry), ending)


@planner
def _plan_backward_weight(
    dtype: DType,
    shape: Shape,
    weight_shape: Shape,
    settings: tuple[Any, ...],
    layouts: tuple[bool, bool],
) -> tuple[Callable[[Array, Array, Array], None], tuple[bool, bool]]:
    """A function of (grad, input, out), and the layouts that it needs."""
    geometry = _geometry(dtype, shape, weight_shape, settings, layouts)
    method = choose(geometry, None)
    if method in POINTS:
        launch = plan_winograd_gradient(geometry, POINTS[method])
        return guarded(dtype, launch, partial(plan_direct_gradient, geometry)), layouts
    if method is Method.DIRECT:
        return plan_direct_gradient(geometry), layouts
    if method is Method.PRODUCT:
        outputs, inputs = weight_shape[:2]
        factors = Factor(1, outputs), Factor(1, inputs)
        launch = plan_gemm(dtype, (outputs, inputs, geometry.pixels), *factors)
        return lambda grad, input, out: launch(grad, _sampled(geometry, input), None, out), layouts
    if method is Method.LINKS:
        return plan_linked_gradient(*geometry[:4]), layouts
    return plan_filter_gradient(*geometry[:4]), (False, False)


def _sampled(geometry: Geometry, images: Array) -> Array:
    """The pixels that 1x1 filters read, of dense channels-last images, and in that form."""
    down, along = geometry.rows.stride, geometry.columns.stride
    return images if down == along == 1 else relaid(images[..., ::down, ::along], True)


def _plan_phases(geometry: Geometry, ending: Ending) -> Launch | None:
    """Inputs a stride apart meet the same taps, so each phase is a correlation of stride 1."""
    dtype, channels, rows, columns, _ = geometry
    if ending.recipe and rows.stride * columns.stride > 1:
        return None
    swapped = channels._replace(inputs=channels.outputs, outputs=channels.inputs)
    filters, taps = _layout(geometry)
    turned, phases = filters._replace(output=filters.input, input=filters.output), []
    for (top, down, row_taps), (left, along, column_taps) in product(
        *map(_phases, (rows, columns))
    ):
        chosen = taps[np.ix_(row_taps, column_taps)]
        launch = plan_correlation(dtype, swapped, down, along, turned, chosen, ending)
        phases.append((launch, np.s_[..., top :: rows.stride, left :: columns.stride]))

    if rows.stride * columns.stride == 1:
        return phases[0][0]

    def run(grad: Array, weight: Array, bias: None, out: Array) -> None:
        if len(phases) < rows.stride * columns.stride:
            assign(out, np.zeros((), dtype))
        for launch, index in phases:
            target = out[index]
            part = target if target.flags.c_contiguous else empty(target.shape, dtype)
            launch(grad, weight, bias, part)
            if part is not target:
                assign(target, part)

    return run


def _phases(window: Window) -> list[tuple[int, Window, list[int]]]:
    """For each phase that any tap reaches: its first input, the window backwards, and the taps."""
    phases = []
    for first in range(min(window.stride, window.inputs)):
        shifts = [divmod(first - offset, window.stride) for offset in window.offsets]
        if taps := [tap for tap, (_, rest) in enumerate(shifts) if rest == 0]:
            count = len(range(first, window.inputs, window.stride))
            offsets = tuple(shifts[tap][0] for tap in taps)
            phases.append((first, Window(window.outputs, count, 1, offsets), taps))
    return phases
