"""The Pareto distribution."""

from __future__ import annotations

from typing import Any

from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _ByQuantiles
from ctorch.distributions.utils import broadcast_all


class Pareto(_ByQuantiles):
    """The power law of exponent `alpha` on the numbers from `scale` up."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(
        self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        super().__init__(self.scale.shape, validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.scale * self.alpha / (self.alpha - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return (self.scale / (self.alpha - 1)).square() * self.alpha / (self.alpha - 2).clamp(min=0)

    def _log_prob(self, value: Tensor) -> Tensor:
        return (self.alpha / value).log() + self.alpha * (self.scale / value).log()

    def _cdf(self, value: Tensor) -> Tensor:
        return -(self.alpha * (self.scale / value).log()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p() / self.alpha).exp()

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1
