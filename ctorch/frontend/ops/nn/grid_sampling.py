"""Reading images and volumes at arbitrary places, which run from -1 to 1 across them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import product
from math import prod
from operator import add, and_, mul
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.dispatch import Shape, Spec, float32, float64, int64
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.nn.fused import check_saved
from ctorch.frontend.ops.nn.resizing import cubic
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.joining import stack

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _rule(input: Spec, grid: Spec, *_: object) -> Spec:
    check_same_dtype(input, grid)
    rank = input.ndim - 2
    fits = rank in (2, 3) and grid.ndim == input.ndim and 0 not in input.shape[2:]
    if not fits or (grid.shape[0], grid.shape[-1]) != (input.shape[0], rank):
        raise RuntimeError(
            "expected [batch, channels, h, w] with a grid of [batch, h, w, 2], or the like for "
            f"volumes, got {list(input.shape)} and {list(grid.shape)}"
        )
    return Spec.dense((*input.shape[:2], *grid.shape[1:-1]), input.dtype)


def _input_gradient_rule(grad: Spec, grid: Spec, input_shape: Shape, *_: object) -> Spec:
    input = Spec.dense(input_shape, grad.dtype)
    check_saved([grad], [_rule(input, grid)])
    return input


def _grid_gradient_rule(grad: Spec, input: Spec, grid: Spec, *_: object) -> Spec:
    check_saved([grad], [_rule(input, grid)])
    return Spec.dense(grid.shape, grid.dtype)


class _Tap(NamedTuple):
    """A pixel along one axis, for each place: [batch, 1, places]."""

    offset: Tensor  # in a flattened image; that of the nearest pixel if this one is outside
    is_inside: Tensor
    weight: Tensor
    slope: Tensor | None  # the derivative of the weight by the place, if it was asked for


def _padded(
    pixels: Tensor, length: int, padding_mode: str, align_corners: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Return the places that stand for `pixels`, where they move at all, and where backwards."""
    first, span = (0, length - 1) if align_corners else (-0.5, length)
    if padding_mode == "zeros":
        return pixels, None, None
    is_mirrored = None
    if padding_mode == "reflection" and span:
        folded = (pixels - first).abs() % (2 * span)
        is_mirrored = (pixels < first) ^ (folded >= span)
        pixels = where(folded < span, folded, 2 * span - folded) + first
    is_past_first, is_before_last = pixels > 0, pixels < length - 1
    held = where(is_past_first, where(is_before_last, pixels, length - 1), 0)
    return held, is_past_first & is_before_last, is_mirrored


def _cubic_slope(distance: Tensor) -> Tensor:
    near, far = (3.75 * distance - 4.5) * distance, -0.75 * (distance - 2) * (3 * distance - 4)
    return where(distance <= 1, near, far)


def _taps(
    places: Tensor, length: int, step: int, has_slopes: bool, mode: str, *edges: Any
) -> Iterator[_Tap]:
    def tap(pixel: Tensor, weight: Tensor, slope: Tensor | None) -> _Tap:
        is_inside = (pixel >= 0) & (pixel < length)
        # The second clamp shows a plan that the index is in range.
        position = pixel.detach().nan_to_num().clamp(0, length - 1).to(int64).clamp(0, length - 1)
        return _Tap(position * step, is_inside, weight, slope)

    scale = (length - 1) / 2 if edges[1] else length / 2
    pixels = (places + 1) * scale if edges[1] else (places + 1) * scale - 0.5
    if mode == "bicubic":
        below = pixels.detach().floor()
        fraction = pixels - below  # Far away, neighbours round to one place, but weights differ.
        for offset in range(-1, 3):
            side = 1 if offset < 1 else -1
            distance = (fraction - offset) * side
            slope = _cubic_slope(distance) * (side * scale) if has_slopes else None
            yield tap(_padded(below + offset, length, *edges)[0], cubic(distance), slope)
        return
    pixels, moves, is_mirrored = _padded(pixels, length, *edges)
    if mode == "nearest":
        zeros = pixels.round().nan_to_num() * 0
        yield tap(pixels.round(), 1 + zeros, zeros)
        return
    below, slope = pixels.detach().floor(), None
    if has_slopes:
        slope = pixels._full_like((), scale)
        slope = slope if is_mirrored is None else where(is_mirrored, -slope, slope)
        slope = slope if moves is None else where(moves, slope, 0.0)
    yield tap(below, below + 1 - pixels, None if slope is None else -slope)
    yield tap(below + 1, pixels - below, slope)


def _corners(
    shape: Shape, grid: Tensor, has_slopes: bool, *settings: Any
) -> Iterator[tuple[Tensor, Tensor, tuple[_Tap, ...]]]:
    """For each neighbour of the places: its index for `gather`, whether it counts, and its taps."""
    points = grid.flatten(1, -2).unsqueeze(1)
    axes = [
        _taps(points[..., -1 - axis], length, prod(shape[3 + axis :]), has_slopes, *settings)
        for axis, length in enumerate(shape[2:])
    ]
    for taps in product(*axes):
        index = reduce(add, [each.offset for each in taps]).expand(-1, shape[1], -1)
        yield index, reduce(and_, [each.is_inside for each in taps]), taps


def _weight(taps: tuple[_Tap, ...], differentiated: _Tap | None = None) -> Tensor:
    factors = [each.slope if each is differentiated else each.weight for each in taps]
    weight: Tensor = reduce(mul, factors)  # type: ignore[assignment]
    return weight


def _grid_sample(input: Tensor, grid: Tensor, *settings: Any) -> Tensor:
    flat = input.flatten(2)
    terms = (
        where(is_inside, flat.gather(2, index), 0.0) * _weight(taps)
        for index, is_inside, taps in _corners(input.shape, grid, False, *settings)
    )
    return reduce(add, terms).contiguous().unflatten(2, grid.shape[1:-1])


def _input_gradient(grad: Tensor, grid: Tensor, input_shape: Shape, *settings: Any) -> Tensor:
    total = grad._full_like((*input_shape[:2], prod(input_shape[2:])), 0.0)
    flat = grad.flatten(2)
    for index, is_inside, taps in _corners(input_shape, grid, False, *settings):
        total = total.scatter_add(2, index, where(is_inside, flat * _weight(taps), 0.0))
    return total.view(input_shape)


def _grid_gradient(grad: Tensor, input: Tensor, grid: Tensor, *settings: Any) -> Tensor:
    grad, flat, terms = grad.flatten(2), input.flatten(2), []
    for index, is_inside, taps in _corners(input.shape, grid, True, *settings):
        dot = where(is_inside, (grad * flat.gather(2, index)).sum(1, True), 0.0)
        terms.append([dot * _weight(taps, each) for each in reversed(taps)])
    return stack([reduce(add, axis) for axis in zip(*terms, strict=True)], -1).view(grid.shape)


_SETTINGS = "mode, padding_mode, align_corners"
GRID_SAMPLE = Operation(
    f"grid_sample(input, grid; {_SETTINGS})",
    _rule,
    dtypes=(float32, float64),
    gradient=(
        lambda grad, grid, input_shape, mode, padding_mode, align_corners: call(
            GRID_SAMPLE_BACKWARD_INPUT, grad, grid, input_shape, mode, padding_mode, align_corners
        ),
        lambda grad, input, grid, mode, padding_mode, align_corners: call(
            GRID_SAMPLE_BACKWARD_GRID, grad, input, grid, mode, padding_mode, align_corners
        ),
    ),
    decomposition=_grid_sample,
)
GRID_SAMPLE_BACKWARD_INPUT = Operation(
    f"grid_sample_backward_input(grad, grid; input_shape, {_SETTINGS})",
    _input_gradient_rule,
    dtypes=(float32, float64),
    decomposition=_input_gradient,
)
GRID_SAMPLE_BACKWARD_GRID = Operation(
    f"grid_sample_backward_grid(grad, input, grid; {_SETTINGS})",
    _grid_gradient_rule,
    dtypes=(float32, float64),
    decomposition=_grid_gradient,
)
