"""The low-rank multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.utils import (
    _identity_like,
    _log_det,
    _standard_normal,
    _whiten,
    lazy_property,
)
from ctorch.frontend.ops.pointwise.gamma import HALF_LOG_TAU


class LowRankMultivariateNormal(Distribution):
    """The normal distribution with covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    The mean `loc` and `cov_diag` have shape [..., n], and `cov_factor` [..., n, rank]. Drawing and
    `log_prob` form no matrix larger than `cov_factor`.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        if not (loc.ndim and cov_factor.shape[-2:-1] == cov_diag.shape[-1:] == loc.shape[-1:]):
            raise ValueError(
                "LowRankMultivariateNormal: the shapes must end in [n], [n, rank] and [n], got "
                f"{list(loc.shape)}, {list(cov_factor.shape)} and {list(cov_diag.shape)}"
            )
        shape = ctorch.broadcast_shapes(loc.shape, cov_factor.shape[:-1], cov_diag.shape)
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand(*shape, -1)
        super().__init__(shape[:-1], shape[-1:], validate_args)
        # By Woodbury's identity the precision is diag(1 / cov_diag) - correction.mT @ correction.
        scaled = cov_factor.mT / cov_diag[..., None, :]
        inner = ctorch.linalg.cholesky(scaled @ cov_factor + _identity_like(cov_factor))
        self._correction = _whiten(inner, scaled)
        self._half_log_det = (_log_det(inner) + cov_diag.log().sum(-1)) / 2

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.cov_factor.square().sum(-1) + self.cov_diag

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self.cov_factor @ self.cov_factor.mT + ctorch.diag_embed(self.cov_diag)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return ctorch.diag_embed(1 / self.cov_diag) - self._correction.mT @ self._correction

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return ctorch.linalg.cholesky(self.covariance_matrix)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, where = self._extended_shape(sample_shape), (self.loc.dtype, self.loc.device)
        common = _standard_normal((*shape[:-1], self.cov_factor.shape[-1]), *where)
        own = _standard_normal(shape, *where) * self.cov_diag.sqrt()
        return self.loc + own + ctorch.einsum("...ij,...j->...i", self.cov_factor, common)

    def _log_prob(self, value: Tensor) -> Tensor:
        offset = value - self.loc
        explained = ctorch.einsum("...ij,...j->...i", self._correction, offset).square().sum(-1)
        return (explained - (offset.square() / self.cov_diag).sum(-1)) / 2 - self._log_constant()

    def entropy(self) -> Tensor:
        return (self._log_constant() + self.event_shape[0] / 2).expand(self.batch_shape)

    def _log_constant(self) -> Tensor:
        return self._half_log_det + self.event_shape[0] * HALF_LOG_TAU
