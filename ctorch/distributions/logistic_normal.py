"""The logistic normal distribution."""

from __future__ import annotations

from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.normal import Normal
from ctorch.distributions.transformed_distribution import TransformedDistribution
from ctorch.distributions.transforms import StickBreakingTransform
from ctorch.distributions.utils import broadcast_all


class LogisticNormal(TransformedDistribution):
    """Probability vectors from n normal variables by stick breaking, so of length n + 1.

    Their means `loc` and standard deviations `scale` run along the last dimension.
    """

    arg_constraints = Normal.arg_constraints
    support: Any = constraints.simplex
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = (ctorch.atleast_1d(each) for each in broadcast_all(loc, scale))
        base = Normal(self.loc, self.scale, validate_args)
        super().__init__(base, StickBreakingTransform(), validate_args)
