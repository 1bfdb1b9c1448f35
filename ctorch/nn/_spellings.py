"""Functions of `nn.functional` as PyTorch's top level spells them, with other arguments."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F

_MODES, _PADDING_MODES = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`F.pad` with the constant `value`."""
    return F.pad(input, pad, value=value)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`F.grid_sample`, with its modes given by number.

    `interpolation_mode` is 0 for "bilinear", 1 for "nearest" or 2 for "bicubic". `padding_mode` is
    0 for "zeros", 1 for "border" or 2 for "reflection".
    """
    mode, padding = _MODES[interpolation_mode], _PADDING_MODES[padding_mode]
    return F.grid_sample(input, grid, mode, padding, align_corners)


grid_sampler_2d = grid_sampler_3d = grid_sampler


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`F.batch_norm`, with its arguments in another order. `cudnn_enabled` is a speed hint."""
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def _statistics(values: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor]:
    """The mean and the inverse of the standard deviation."""
    mean = values.mean(dims, True)
    return mean, ((values - mean).square().mean(dims, True) + eps).rsqrt()


def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    """`batch_norm`, and in training each channel's mean and inverse standard deviation.

    The arguments are those of `F.batch_norm`. Without `training`, the two statistics are empty.
    """
    output = F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    if not training:
        return output, input.new_empty(0), input.new_empty(0)
    statistics = _statistics(input.detach(), (0, *range(2, input.ndim)), eps)
    return output, *(each.flatten() for each in statistics)


def native_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, ...]:
    """`F.layer_norm`, and each example's mean and inverse standard deviation.

    The arguments are the same. The statistics keep the normalised dimensions, with size 1.
    """
    output = F.layer_norm(input, normalized_shape, weight, bias, eps)
    return output, *_statistics(input.detach(), tuple(range(-len(normalized_shape), 0)), eps)


def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> tuple[Tensor, ...]:
    """`F.group_norm` of an input of [N, C, HxW], and each group's mean and inverse deviation.

    `HxW` counts a channel's elements, and `group` is the number of groups. The statistics are
    [N, group]. The other arguments are those of `F.group_norm`.
    """
    output = F.group_norm(input, group, weight, bias, eps)
    rows = input.reshape(N, group, C // group * HxW)
    return output, *(each.squeeze(2) for each in _statistics(rows, (2,), eps))
