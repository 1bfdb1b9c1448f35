"""The multinomial distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.binomial import Binomial
from ctorch.distributions.distribution import _Classes


class Multinomial(_Classes):
    """How often each class comes in `total_count` draws.

    `probs` or `logits` is as in `Categorical`. `total_count` is one int for the whole batch.
    """

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                "Multinomial: total_count must be one int for the whole batch"
            )
        self.total_count = total_count
        shape = self._set_classes(probs, logits)
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        classes = self._draw_classes((self.total_count, *sample_shape)).movedim(0, -1)
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, classes, counts.new_ones(classes.shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        counts = value.to(self.logits.dtype)
        terms = counts * ctorch.where(counts == 0, 0.0, self.logits) - (counts + 1).lgamma()
        return terms.sum(-1) + (counts.sum(-1) + 1).lgamma()

    def entropy(self) -> Tensor:
        marginal = Binomial(self.total_count, self.probs, validate_args=False)
        counts = marginal.enumerate_support(False)
        orders = (marginal.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._class_entropy() + orders - math.lgamma(self.total_count + 1)
