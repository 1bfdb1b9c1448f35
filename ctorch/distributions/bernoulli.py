"""The Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _Trials
from ctorch.distributions.exp_family import ExponentialFamily
from ctorch.distributions.utils import _bernoulli_log_prob


class Bernoulli(_Trials, ExponentialFamily):
    """1 with probability `probs`, or with log-odds `logits`, and otherwise 0.

    Give exactly one of the two.
    """

    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_chance(probs, logits)
        super().__init__(self.batch_shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return ctorch.where(self.probs == 0.5, math.nan, self.probs.detach().round())

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach().expand(self._extended_shape(sample_shape))
        return probs.bernoulli()

    def _log_prob(self, value: Tensor) -> Tensor:
        return _bernoulli_log_prob(self.logits, value, 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_prob(self.probs)

    def _values(self) -> Tensor:
        return self.probs.new_tensor([0, 1])
