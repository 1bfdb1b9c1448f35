"""The generalized Pareto distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _ByQuantiles
from ctorch.distributions.utils import broadcast_all


class GeneralizedPareto(_ByQuantiles):
    """The excess over `loc`: exponential at `concentration` 0, and with a heavy tail above it.

    `scale` stretches the excess. Below a concentration of 0 it ends at `-scale / concentration`.
    """

    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.interval(
            self.loc, self.loc + self.scale / (-self.concentration).clamp(min=0).abs()
        )

    @property
    def mean(self) -> Tensor:
        return ctorch.where(
            self.concentration < 1, self.loc + self.scale / (1 - self.concentration), math.nan
        )

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        finite = (self.scale / (1 - self.concentration)).square() / (1 - 2 * self.concentration)
        return ctorch.where(self.concentration < 0.5, finite, math.nan)

    def log_survival_function(self, value: Tensor) -> Tensor:
        """The logarithm of the probability of a draw above `value`."""
        z = (self._validate_sample(value) - self.loc) / self.scale
        return -self._bent(ctorch.log1p, z, -0.5)

    def log_cdf(self, value: Tensor) -> Tensor:
        """The logarithm of `cdf`."""
        return self.cdf(value).log()

    def _log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration + 1) * self.log_survival_function(value) - self.scale.log()

    def _cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._bent(ctorch.expm1, -(-value).log1p(), 0.5)

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1

    def _bent(self, function: Callable[[Tensor], Tensor], z: Tensor, curvature: float) -> Tensor:
        """`function(c * z) / c` for the concentration c, and its Taylor series where c is 0."""
        is_zero = self.concentration == 0
        safe = ctorch.where(is_zero, 1.0, self.concentration)
        return ctorch.where(
            is_zero, z + curvature * self.concentration * z * z, function(safe * z) / safe
        )
