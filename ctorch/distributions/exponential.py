"""The exponential distribution."""

from __future__ import annotations

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _ByQuantiles
from ctorch.distributions.exp_family import ExponentialFamily
from ctorch.distributions.utils import broadcast_all


class Exponential(_ByQuantiles, ExponentialFamily):
    """The time until an event that comes at `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return ctorch.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return 1 / self.rate.square()

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - value * self.rate

    def _cdf(self, value: Tensor) -> Tensor:
        return -(-value * self.rate).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()
