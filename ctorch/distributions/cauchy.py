"""The Cauchy distribution."""

from __future__ import annotations

import math

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _ByQuantiles
from ctorch.distributions.utils import broadcast_all


class Cauchy(_ByQuantiles):
    """The Cauchy distribution with median `loc` and half width `scale`. It has no mean."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return ctorch.full_like(self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return ctorch.full_like(self.loc, math.inf)

    def _log_prob(self, value: Tensor) -> Tensor:
        return -((value - self.loc) / self.scale).square().log1p() - (math.pi * self.scale).log()

    def _cdf(self, value: Tensor) -> Tensor:
        return ctorch.atan2(self.scale, self.loc - value) / math.pi

    def icdf(self, value: Tensor) -> Tensor:
        return ((value - 0.5) * math.pi).tan() * self.scale + self.loc

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()
