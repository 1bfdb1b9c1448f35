"""The log-normal distribution."""

from __future__ import annotations

from typing import Any

from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.normal import Normal
from ctorch.distributions.transformed_distribution import TransformedDistribution
from ctorch.distributions.transforms import ExpTransform


class LogNormal(TransformedDistribution):
    """The exponential of a normal variable with mean `loc` and standard deviation `scale`."""

    arg_constraints = Normal.arg_constraints
    support: Any = constraints.positive
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        base = Normal(loc, scale, validate_args)
        self.loc, self.scale = base.loc, base.scale
        super().__init__(base, ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean.square() * self.scale.square().expm1()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
