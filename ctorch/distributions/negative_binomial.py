"""The negative binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _Trials
from ctorch.distributions.gamma import Gamma
from ctorch.distributions.utils import _bernoulli_log_prob


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures.

    `probs` or `logits` gives the chance of success, as in `Bernoulli`.
    """

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        (self.total_count,) = self._set_chance(probs, logits, total_count)
        super().__init__(self.batch_shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return (self.mean - self.logits.exp()).clamp(min=0).floor()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.logits.exp())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rates = Gamma(self.total_count, (-self.logits).exp(), validate_args=False)
        return ctorch.poisson(rates.sample(sample_shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count
        ways = (failures + value).lgamma() - failures.lgamma() - (value + 1).lgamma()
        ways = ctorch.where(failures + value == 0, 0.0, ways)
        return ways + _bernoulli_log_prob(self.logits, value, failures)
