"""Dropout of whole channels."""

from __future__ import annotations

from ctorch.frontend.ops.random.sampling import dropout
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._ranks import check_rank


def _drop_channels(input: Tensor, leading: int, p: float, training: bool, inplace: bool) -> Tensor:
    ones = input.new_ones((*input.shape[:leading], *[1] * (input.ndim - leading)))
    factors = dropout(ones, p, training)
    if factors is ones:
        return input
    return input.mul_(factors) if inplace else input * factors


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [batch, channels, length], with or without the batch."""
    check_rank("dropout1d", input, 1)
    return _drop_channels(input, input.ndim - 1, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [batch, channels, ...]."""
    if input.ndim < 2:
        raise RuntimeError(f"dropout2d: expected [batch, channels, ...], got {list(input.shape)}")
    return _drop_channels(input, 2, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of a volume, with or without the batch."""
    check_rank("dropout3d", input, 3)
    return _drop_channels(input, input.ndim - 3, p, training, inplace)
