"""The inverse gamma distribution."""

from __future__ import annotations

from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.gamma import Gamma


class InverseGamma(Distribution):
    """The reciprocal of a `Gamma` variable with this `concentration` and `rate`."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    has_rsample = True

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.base_dist = Gamma(concentration, rate, validate_args=False)
        self.concentration, self.rate = self.base_dist.concentration, self.base_dist.rate
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate / (self.concentration - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.concentration - 2).clamp(min=0)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return 1 / self.base_dist.rsample(sample_shape)

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.base_dist.log_prob(1 / value) - 2 * value.log()

    def _cdf(self, value: Tensor) -> Tensor:
        return ctorch.igammac(self.concentration, self.rate / value)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + 2 * (self.rate.log() - self.concentration.digamma())
