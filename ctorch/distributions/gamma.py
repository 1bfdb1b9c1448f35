"""The gamma distribution."""

from __future__ import annotations

from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.exp_family import ExponentialFamily
from ctorch.distributions.utils import broadcast_all
from ctorch.frontend.ops.random.distributions import log_gamma_draw


class Gamma(ExponentialFamily):
    """The gamma distribution of shape `concentration` and inverse scale `rate`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logarithm = log_gamma_draw(self.concentration.expand(self._extended_shape(sample_shape)))
        value = (logarithm.exp() / self.rate).to(self.rate.dtype)
        return value.clamp(min=ctorch.finfo(value.dtype).tiny)

    def _log_prob(self, value: Tensor) -> Tensor:
        a = self.concentration
        return (a - 1).xlogy(value) - value * self.rate + a * self.rate.log() - a.lgamma()

    def _cdf(self, value: Tensor) -> Tensor:
        return ctorch.igamma(self.concentration, value * self.rate)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.lgamma() - (a - 1) * a.digamma() - self.rate.log()
