"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.exp_family import ExponentialFamily
from ctorch.frontend.ops.random.distributions import log_gamma_draw
from ctorch.nn import functional as F


class Dirichlet(ExponentialFamily):
    """A distribution over probability vectors, with a `concentration` for each class.

    The classes run along its last dimension, and each value must be positive.
    """

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: concentration needs a dimension of classes")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corner = F.one_hot(self.concentration.argmax(-1), self.event_shape[0]).to(excess.dtype)
        is_bowl = (self.concentration < 1).all(-1, True)
        return ctorch.where(is_bowl, corner, excess / excess.sum(-1, True))

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logarithms = log_gamma_draw(self.concentration.expand(self._extended_shape(sample_shape)))
        limits = ctorch.finfo(self.concentration.dtype)
        shares = logarithms.softmax(-1).to(self.concentration.dtype)
        return shares.clamp(limits.tiny, 1 - limits.eps / 2)

    def _log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(value).sum(-1) - self._log_constant()

    def entropy(self) -> Tensor:
        return self._cross_entropy(self)

    def _log_constant(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _cross_entropy(self, other: Dirichlet) -> Tensor:
        mean_log = self.concentration.digamma() - self.concentration.sum(-1, True).digamma()
        return other._log_constant() - ((other.concentration - 1) * mean_log).sum(-1)
