"""The F distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.gamma import Gamma
from ctorch.distributions.utils import _log_beta, broadcast_all


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two mean squares with `df1` and `df2` degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(
        self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.df1, self.df2 = broadcast_all(df1, df2)
        super().__init__(self.df1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return ctorch.where(self.df2 > 2, self.df2 / (self.df2 - 2), math.nan)

    @property
    def mode(self) -> Tensor:
        return ctorch.where(self.df1 > 2, (1 - 2 / self.df1) / (1 + 2 / self.df2), math.nan)

    @property
    def variance(self) -> Tensor:
        factor = 2 * (self.df1 + self.df2 - 2) / (self.df1 * (self.df2 - 4))
        return ctorch.where(self.df2 > 4, factor * self.mean.square(), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        above, below = (
            Gamma(df / 2, df / 2, False).rsample(sample_shape) for df in (self.df1, self.df2)
        )
        return (above / below).clamp(min=ctorch.finfo(above.dtype).tiny)

    def _log_prob(self, value: Tensor) -> Tensor:
        a, b, odds = self.df1 / 2, self.df2 / 2, value * self.df1 / self.df2
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - _log_beta(a, b)
