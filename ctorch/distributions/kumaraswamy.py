"""The Kumaraswamy distribution."""

from __future__ import annotations

import math

import numpy as np

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _ByQuantiles
from ctorch.distributions.utils import _log_beta, broadcast_all


class Kumaraswamy(_ByQuantiles):
    """Like `Beta`, but its `cdf` is `1 - (1 - x ** concentration1) ** concentration0`."""

    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration0.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return ctorch.where((a < 1) | (b < 1), math.nan, ((a - 1) / (a * b - 1)) ** (1 / a))

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1).square()

    def _log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (a * b).log() + (a - 1).xlogy(value) + ctorch.special.xlog1py(b - 1, -(value**a))

    def _cdf(self, value: Tensor) -> Tensor:
        return -(self.concentration0 * (-(value**self.concentration1)).log1p()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-((-value).log1p() / self.concentration0).expm1()) ** (1 / self.concentration1)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + np.euler_gamma) - (a * b).log()

    def _moment(self, order: int) -> Tensor:
        return (
            self.concentration0
            * _log_beta(1 + order / self.concentration1, self.concentration0).exp()
        )
