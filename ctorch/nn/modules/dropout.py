"""Layers that zero random parts of their input during training."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules._printing import settings
from ctorch.nn.modules.module import Module

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p must be between 0 and 1, got {p}")
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "p", "inplace")


class Dropout(_DropoutNd):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p).

    In evaluation it returns its input. With `inplace`, it overwrites the input.
    """

    _function = F.dropout


class Dropout1d(_DropoutNd):
    """In training, zeroes each channel of [batch, channels, length] with probability `p`."""

    _function = F.dropout1d


class Dropout2d(_DropoutNd):
    """In training, zeroes each channel of [batch, channels, height, width] with probability `p`."""

    _function = F.dropout2d


class Dropout3d(_DropoutNd):
    """In training, zeroes each channel of a batch of volumes with probability `p`."""

    _function = F.dropout3d


class AlphaDropout(_DropoutNd):
    """Dropout for `SELU` networks, which keeps a mean of 0 and a variance of 1.

    In training, it drops each element with probability `p`.
    """

    _function = F.alpha_dropout


class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels of [batch, channels, ...], each with probability `p`."""

    _function = F.feature_alpha_dropout
