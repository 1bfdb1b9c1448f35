"""The Laplace distribution."""

from __future__ import annotations

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _ByQuantiles
from ctorch.distributions.utils import broadcast_all


class Laplace(_ByQuantiles):
    """The density that falls exponentially on both sides of `loc`, by e over each `scale`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def _log_prob(self, value: Tensor) -> Tensor:
        return -(value - self.loc).abs() / self.scale - (2 * self.scale).log()

    def _cdf(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        tail = ctorch.where(z < 0, z, -z).exp() / 2
        return ctorch.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        distance = (2 * ctorch.where(value < 0.5, value, 1 - value)).log()
        return ctorch.where(value < 0.5, distance, -distance) * self.scale + self.loc

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1
