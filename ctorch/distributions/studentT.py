"""Student's t distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.gamma import Gamma
from ctorch.distributions.utils import _log_beta, broadcast_all


class StudentT(Distribution):
    """`loc + scale * t`, where t has Student's distribution with `df` degrees of freedom."""

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return ctorch.where(self.df > 1, self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return ctorch.where(
            self.df > 1, self.scale.square() * self.df / (self.df - 2).clamp(min=0), math.nan
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        precision = Gamma(self.df / 2, self.df / 2, validate_args=False).rsample(sample_shape)
        return ctorch.randn_like(precision) * precision.rsqrt() * self.scale + self.loc

    def _log_prob(self, value: Tensor) -> Tensor:
        distance = ((value - self.loc) / self.scale).square() / self.df
        return -(self.df + 1) / 2 * distance.log1p() - self._log_constant()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self._log_constant()

    def _log_constant(self) -> Tensor:
        return (self.scale * self.df.sqrt()).log() + _log_beta(
            self.df / 2, self.df.new_full((), 0.5)
        )
