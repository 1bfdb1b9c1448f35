"""The half-Cauchy distribution."""

from __future__ import annotations

import math

import ctorch
from ctorch import Tensor
from ctorch.distributions.cauchy import Cauchy
from ctorch.distributions.half_normal import _Folded


class HalfCauchy(_Folded):
    """The absolute value of a Cauchy variable with median 0 and half width `scale`."""

    _symmetric = Cauchy

    @property
    def mean(self) -> Tensor:
        return ctorch.full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.mean
