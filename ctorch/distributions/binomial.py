"""The binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _Trials
from ctorch.distributions.utils import _bernoulli_log_prob, _log_beta


class Binomial(_Trials):
    """The number of successes in `total_count` trials.

    Each succeeds with probability `probs`, or with log-odds `logits`. Give exactly one of the two.
    """

    arg_constraints = {"total_count": constraints.nonnegative_integer, **_Trials.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Tensor | float = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        (self.total_count,) = self._set_chance(probs, logits, total_count)
        super().__init__(self.batch_shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return (self.mean + self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ctorch.binomial(
            self.total_count.expand(self._extended_shape(sample_shape)), self.probs
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - value
        ways = -_log_beta(value + 1, failures + 1) - self.total_count.log1p()
        return ways + _bernoulli_log_prob(self.logits, value, failures)

    def entropy(self) -> Tensor:
        log_prob = self._log_prob(self.enumerate_support(False))
        return -(log_prob * log_prob.exp()).sum(0)

    def _values(self) -> Tensor:
        count = self.total_count.max()
        if (self.total_count != count).any():
            raise NotImplementedError("Binomial: listing the support needs one total_count for all")
        return ctorch.arange(int(count) + 1, dtype=count.dtype, device=count.device)
