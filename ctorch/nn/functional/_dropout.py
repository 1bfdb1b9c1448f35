"""Dropout of whole channels, and for networks that normalise themselves."""

from __future__ import annotations

from ctorch.frontend.ops.random.sampling import dropout
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._activations import SELU_ALPHA, SELU_SCALE
from ctorch.nn.functional._ranks import check_rank


def _ones_over(input: Tensor, leading: int) -> Tensor:
    return input.new_ones((*input.shape[:leading], *[1] * (input.ndim - leading)))


def _drop_channels(input: Tensor, leading: int, p: float, training: bool, inplace: bool) -> Tensor:
    ones = _ones_over(input, leading)
    factors = dropout(ones, p, training)
    if factors is ones:
        return input
    return input.mul_(factors) if inplace else input * factors


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [batch, channels, length], with or without the batch.

    If `training`, each channel is zeroed with probability `p`, and the rest are scaled by 1 / (1 -
    p).
    """
    check_rank("dropout1d", input, 1)
    return _drop_channels(input, input.ndim - 1, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [batch, channels, ...].

    If `training`, each channel is zeroed with probability `p`, and the rest are scaled by 1 / (1 -
    p).
    """
    if input.ndim < 2:
        raise RuntimeError(f"dropout2d: expected [batch, channels, ...], got {list(input.shape)}")
    return _drop_channels(input, 2, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of a volume, with or without the batch.

    If `training`, each channel is zeroed with probability `p`, and the rest are scaled by 1 / (1 -
    p).
    """
    check_rank("dropout3d", input, 3)
    return _drop_channels(input, input.ndim - 3, p, training, inplace)


def _drop_to_saturation(
    input: Tensor, leading: int, p: float, training: bool, inplace: bool
) -> Tensor:
    ones = _ones_over(input, leading)
    factors = dropout(ones, p, training)
    if factors is ones:
        return input
    depth, kept = SELU_SCALE * SELU_ALPHA, (factors != 0).to(input.dtype)
    scale = ((1 - p) * (1 + p * depth**2)) ** -0.5 if p < 1 else 0.0
    slope, shift = kept * scale, (kept + (p - 1)) * (depth * scale)
    return input.mul_(slope).add_(shift) if inplace else input * slope + shift


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`dropout` to the least value of `selu`, which keeps a mean of 0 and a variance of 1.

    Each element is dropped with probability `p`, but only if `training`, which is off by default.
    """
    return _drop_to_saturation(input, input.ndim, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of [batch, channels, ...]. The arguments are the same."""
    return _drop_to_saturation(input, min(input.ndim, 2), p, training, inplace)
