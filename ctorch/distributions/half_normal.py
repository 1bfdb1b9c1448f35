"""The half-normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.normal import Normal
from ctorch.distributions.utils import broadcast_all


class _Folded(Distribution):
    """The absolute value of a variable whose distribution is symmetric about zero."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _symmetric: ClassVar[Any]

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.base_dist: Distribution = self._symmetric(0.0, scale, validate_args=False)
        (self.scale,) = broadcast_all(scale)
        super().__init__(self.scale.shape, validate_args=validate_args)

    @property
    def mode(self) -> Tensor:
        return ctorch.zeros_like(self.scale)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).abs()

    def _log_prob(self, value: Tensor) -> Tensor:
        return ctorch.where(value < 0, -math.inf, self.base_dist.log_prob(value) + math.log(2))

    def _cdf(self, value: Tensor) -> Tensor:
        return self.base_dist.cdf(value) - self.base_dist.cdf(-value)

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf(value / 2 + 0.5)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The absolute value of a normal variable with mean 0 and standard deviation `scale`."""

    _symmetric = Normal

    @property
    def mean(self) -> Tensor:
        return math.sqrt(2 / math.pi) * self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square() - self.mean.square()
