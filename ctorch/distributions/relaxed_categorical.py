"""The relaxed categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _Classes
from ctorch.distributions.relaxed_bernoulli import _Relaxed
from ctorch.distributions.transforms import ExpTransform
from ctorch.distributions.utils import _open_uniform, broadcast_all


class ExpRelaxedCategorical(_Classes):
    """The logarithm of a `RelaxedOneHotCategorical` variable."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        shape = self._set_classes(probs, logits)
        super().__init__(shape[:-1], shape[-1:], validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = -(-_open_uniform(self._extended_shape(sample_shape), self.logits).log()).log()
        return ((self.logits + noise) / self.temperature).log_softmax(-1)

    def _log_prob(self, value: Tensor) -> Tensor:
        scores, temperature = broadcast_all(
            self.logits - value * self.temperature, self.temperature
        )
        stretch = temperature[..., 1:].log().sum(-1) + math.lgamma(self._num_events)
        return scores.log_softmax(-1).sum(-1) + stretch


class RelaxedOneHotCategorical(_Relaxed):
    """The Gumbel-softmax: probability vectors that become one-hot as `temperature` goes to zero.

    `probs` or `logits` is as in `Categorical`.
    """

    support: Any = constraints.simplex

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)
