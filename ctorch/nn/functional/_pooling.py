"""Pooling of sequences, pooling to a given size or by norms, and unpooling."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any, TypeAlias

from ctorch.dispatch.filters import Filter
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.size import SizeArgument
from ctorch.frontend.ops.nn.cells import CELL_ARGMAX, cell_means
from ctorch.frontend.ops.nn.filtering import filtered
from ctorch.frontend.ops.nn.pooling import avg_pool2d, max_pool2d
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._ranks import as_image, check_rank, from_image, one_row, per_dimension

# None keeps a dimension's size.
OutputSize: TypeAlias = int | Sequence[int | None]


def _row_window(
    caller: str, kernel_size: SizeArgument, stride: SizeArgument | None, padding: SizeArgument
) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int]]:
    steps = kernel_size if stride is None else stride
    return one_row(caller, kernel_size), one_row(caller, steps), one_row(caller, padding, 0)


def _from_images(pooled: Any) -> Any:
    return tuple(map(from_image, pooled)) if isinstance(pooled, tuple) else from_image(pooled)


def max_pool1d(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    dilation: SizeArgument = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for [batch, channels, length]. The arguments are the same, for one axis."""
    name = "max_pool1d"
    window = (*_row_window(name, kernel_size, stride, padding), one_row(name, dilation))
    return _from_images(max_pool2d(as_image(name, input), *window, ceil_mode, return_indices))


def avg_pool1d(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` for [batch, channels, length]. The arguments are the same, for one axis."""
    image = as_image("avg_pool1d", input)
    window = _row_window("avg_pool1d", kernel_size, stride, padding)
    return from_image(avg_pool2d(image, *window, ceil_mode, count_include_pad))


def _grid(caller: str, input: Tensor, output_size: OutputSize) -> list[tuple[int, int, int]]:
    """For the rows and for the columns: the dimension, its length and its number of cells."""
    check_rank(caller, input, 2)
    sizes = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    if len(sizes) != 2 or any(size is not None and size < 1 for size in sizes):
        raise RuntimeError(f"{caller}: output_size must be one or two sizes, got {output_size}")
    if 0 in input.shape[-2:]:
        raise RuntimeError(f"{caller}: cannot pool an empty image, of shape {list(input.shape)}")
    return [
        (dim, input.shape[dim], operator.index(size or input.shape[dim]))
        for dim, size in enumerate(sizes, input.ndim - 2)
    ]


def _even_kernel(grid: list[tuple[int, int, int]]) -> list[int] | None:
    """The size of the cells, if they tile the image."""
    axes = [divmod(length, count) for _, length, count in grid]
    return None if any(left_over for _, left_over in axes) else [size for size, _ in axes]


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of an even grid of cells over the image.

    `input` is [batch, channels, height, width], with or without the batch. `output_size` is the
    result's (height, width), or one integer for both; None in the pair keeps that side.
    """
    grid = _grid("adaptive_avg_pool2d", input, output_size)
    if all(count == 1 for _, _, count in grid):
        return input.mean((-2, -1), True)
    if kernel := _even_kernel(grid):
        return avg_pool2d(input, kernel)
    if not input.is_floating_point():
        raise RuntimeError(
            f"adaptive_avg_pool2d: needs floats, got {input.dtype.name}; convert with float()"
        )
    filters = {dim: Filter(cell_means, n, count) for dim, n, count in grid if n != count}
    return filtered(input, filters)


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The largest elements of an even grid of cells over the image.

    `output_size` is as in `adaptive_avg_pool2d`. With `return_indices`, it also returns each
    maximum's position in its flattened image.
    """
    grid = _grid("adaptive_max_pool2d", input, output_size)
    if kernel := _even_kernel(grid):
        return max_pool2d(input, kernel, return_indices=return_indices)
    indices = call(CELL_ARGMAX, input, tuple([count for _, _, count in grid]))
    output = as_base(input.flatten(-2).gather(-1, indices.flatten(-2)).view(indices.shape))
    output = in_layout_of(output, input)
    return (output, in_layout_of(indices, input)) if return_indices else output


def adaptive_avg_pool1d(input: Tensor, output_size: SizeArgument) -> Tensor:
    """`adaptive_avg_pool2d` for [batch, channels, length].

    The arguments are the same, for one axis.
    """
    name = "adaptive_avg_pool1d"
    return from_image(adaptive_avg_pool2d(as_image(name, input), one_row(name, output_size)))


def adaptive_max_pool1d(
    input: Tensor, output_size: SizeArgument, return_indices: bool = False
) -> Any:
    """`adaptive_max_pool2d` for [batch, channels, length].

    The arguments are the same, for one axis.
    """
    name = "adaptive_max_pool1d"
    image, size = as_image(name, input), one_row(name, output_size)
    return _from_images(adaptive_max_pool2d(image, size, return_indices))


def _unpooled(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None,
    padding: SizeArgument,
    output_size: Sequence[int] | None,
) -> Tensor:
    name = f"max_unpool{rank}d"
    check_rank(name, input, rank)
    if indices.shape != input.shape:
        raise RuntimeError(
            f"{name}: the indices have shape {list(indices.shape)}, not {list(input.shape)}"
        )
    sizes, steps, margins = per_dimension(
        name, rank, kernel_size=kernel_size, stride=stride or kernel_size, padding=padding
    )
    usual = [(input.shape[i] - 1) * steps[i] + sizes[i] - 2 * margins[i] for i in range(-rank, 0)]
    image = usual if output_size is None else list(output_size[-rank:])
    if len(image) != rank or any(abs(image[i] - usual[i]) >= steps[i] for i in range(rank)):
        raise ValueError(
            f"{name}: output_size {image} must be within the stride {steps} of {usual}"
        )
    zeros = input.new_zeros(*input.shape[:-rank], prod(image))
    output = zeros.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, image)
    return in_layout_of(as_base(output), input)


@autocasting(host=Precision.FULL)
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """A sequence of zeros, with the results of `max_pool1d` back where they came from.

    The arguments are those of `max_unpool2d`.
    """
    return _unpooled(1, input, indices, kernel_size, stride, padding, output_size)


@autocasting(host=Precision.FULL)
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """An image of zeros, with the results of `max_pool2d` back where they came from.

    `input` and `indices` are what it returned with `return_indices`, and `kernel_size`, `stride`
    and `padding` what it was given. A side of n becomes `(n - 1) * stride + kernel_size - 2 *
    padding`. Several sizes pool to the same one, so `output_size` may give the original's shape, or
    its (height, width), instead.
    """
    return _unpooled(2, input, indices, kernel_size, stride, padding, output_size)


@autocasting(host=Precision.FULL)
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """A volume of zeros, with the results of `max_pool3d` back where they came from.

    The arguments are those of `max_unpool2d`.
    """
    return _unpooled(3, input, indices, kernel_size, stride, padding, output_size)


def norms_of_windows(
    average: Callable[..., Tensor],
    rank: int,
    input: Tensor,
    order: float,
    kernel_size: SizeArgument,
    stride: SizeArgument | None,
    ceil_mode: bool,
) -> Tensor:
    """Return the root of each window's sum of powers, which come from `average`."""
    name = f"lp_pool{rank}d"
    if not 0 < abs(order) < inf:
        raise ValueError(f"{name}: norm_type must be finite and not 0, got {order}")
    count = prod(per_dimension(name, rank, kernel_size=kernel_size)[0])
    means = average(input.pow(order), kernel_size, stride, 0, ceil_mode)
    # At zero the root's slope is infinite. Such a window gets no gradient.
    return (where(means == 0, 0.0, means) * count).pow(1 / order)


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The norm of order `norm_type` of each window of a sequence.

    The arguments are those of `lp_pool2d`, for one axis.
    """
    return norms_of_windows(avg_pool1d, 1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The norm of order `norm_type` of each window of an image.

    It is `sum(x ** norm_type) ** (1 / norm_type)`, with no absolute value taken. `norm_type` must
    be finite and not 0. `kernel_size`, `stride` and `ceil_mode` are as in `avg_pool2d`.
    """
    return norms_of_windows(avg_pool2d, 2, input, norm_type, kernel_size, stride, ceil_mode)
