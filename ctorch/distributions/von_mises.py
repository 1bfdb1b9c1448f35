"""The von Mises distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.utils import broadcast_all

_NODES = 32
_ATTEMPTS = 20  # each is accepted about 2 times in 3, or more often


class VonMises(Distribution):
    """The density of angles in proportion to `exp(concentration * cos(x - loc))`."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(
        self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance, which is the mean of `1 - cos(x - loc)`."""
        drops, masses = self._quadrature()
        return (drops * masses).sum(-1) / masses.sum(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Best and Fisher's rejection from a wrapped Cauchy distribution (1979)."""
        kappa = self.concentration.detach().expand(self._extended_shape(sample_shape))
        # Their r - 1, and below 1 - f, in forms that do not cancel at any concentration.
        root = (1 + 4 * kappa.square()).sqrt()
        excess = (1 + 1 / (root + 2 * kappa)) / (2 * kappa)
        kept = ctorch.zeros_like(kappa)
        for _ in range(_ATTEMPTS):
            half_turn = math.pi / 2 * ctorch.rand_like(kappa)
            below, above = 2 * half_turn.sin().square(), 2 * half_turn.cos().square()
            drop = excess * below / (excess + above)
            c = kappa * (excess + drop)
            kept = ctorch.where(ctorch.rand_like(kappa) < c * (1 - c).exp(), drop, kept)
        angle = 2 * (kept / 2).clamp(max=1).sqrt().asin()
        angle = ctorch.where(ctorch.rand_like(angle) < 0.5, -angle, angle) + self.loc.detach()
        return (angle + math.pi) % math.tau - math.pi

    def _log_prob(self, value: Tensor) -> Tensor:
        drop = 2 * ((value - self.loc) / 2).sin().square()
        return -self.concentration * drop - self._quadrature()[1].sum(-1).log()

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        """`1 - cos` at the nodes of the midpoint rule, and their masses for a peak of height 1."""
        kappa = self.concentration[..., None]
        spacing = (14 * kappa.detach().rsqrt()).clamp(max=math.pi) / _NODES
        nodes = (ctorch.arange(_NODES, dtype=kappa.dtype, device=kappa.device) + 0.5) * spacing
        drops = 2 * (nodes / 2).sin().square()
        return drops, 2 * spacing * (-kappa * drops).exp()
