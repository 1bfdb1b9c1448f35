"""The LKJ distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.gamma import Gamma
from ctorch.distributions.utils import _diagonal, _standard_normal, broadcast_all


class LKJCholesky(Distribution):
    """Cholesky factors of `dim` x `dim` correlation matrices.

    A matrix has a density in proportion to its determinant to the power `concentration - 1`.
    """

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, got {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """The rows of Bartlett's factor of a Wishart matrix, each scaled to length 1."""
        lengths = Gamma(self._shapes(), 0.5, validate_args=False).sample(sample_shape).sqrt()
        below = _standard_normal(self._extended_shape(sample_shape), lengths.dtype, lengths.device)
        rows = ctorch.diag_embed(lengths) + below.tril(-1)
        return rows / rows.norm(dim=-1, keepdim=True)

    def _log_prob(self, value: Tensor) -> Tensor:
        shapes = self._shapes()
        above = shapes[..., :1] - shapes  # half the number of elements left of the diagonal
        constant = shapes[..., :1].lgamma() - shapes.lgamma() - above * math.log(math.pi)
        return (2 * (shapes - 1) * _diagonal(value).log() + constant)[..., 1:].sum(-1)

    def _shapes(self) -> Tensor:
        """The shape of the gamma variable behind each row's diagonal element."""
        concentration = self.concentration[..., None]
        rows_below = ctorch.arange(
            self.dim - 1, -1, -1, dtype=concentration.dtype, device=concentration.device
        )
        return concentration + rows_below / 2
