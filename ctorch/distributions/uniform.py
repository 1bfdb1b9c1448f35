"""The uniform distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.utils import broadcast_all


class Uniform(Distribution):
    """The uniform distribution from `low` up to, but without, `high`."""

    has_rsample = True

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> Any:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.low * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return self.icdf(ctorch.rand(shape, dtype=self.low.dtype, device=self.low.device))

    def _log_prob(self, value: Tensor) -> Tensor:
        return ctorch.where((value >= self.low) & (value < self.high), -self.entropy(), -math.inf)

    def _cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return (self.high - self.low) * value + self.low

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
