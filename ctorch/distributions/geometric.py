"""The geometric distribution."""

from __future__ import annotations

from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _Trials
from ctorch.distributions.utils import _open_uniform


class Geometric(_Trials):
    """The number of failures before the first success.

    `probs` or `logits` gives the chance of success, as in `Bernoulli`.
    """

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_chance(probs, logits)
        super().__init__(self.batch_shape, validate_args=validate_args)
        if self._validate_args and probs is not None:
            self._require(constraints.positive, self.probs, "parameter probs")

    @property
    def mean(self) -> Tensor:
        return (1 - self.probs) / self.probs

    @property
    def mode(self) -> Tensor:
        return ctorch.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach()
        uniform = _open_uniform(self._extended_shape(sample_shape), probs)
        return (uniform.log() / (-probs).log1p()).floor()

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.probs.log() + ctorch.special.xlog1py(value, -self.probs)

    def entropy(self) -> Tensor:
        return -self._log_prob(self.mean)
