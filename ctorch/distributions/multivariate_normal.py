"""The multivariate normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution, _one_of
from ctorch.distributions.utils import (
    _identity_like,
    _log_det,
    _standard_normal,
    _whiten,
    lazy_property,
)
from ctorch.frontend.ops.pointwise.gamma import HALF_LOG_TAU


class _ByMatrix(Distribution):
    """A distribution with a covariance, given as itself, its inverse or its Cholesky factor."""

    arg_constraints: Any = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    # The Cholesky factor before broadcasting, so that a batch that shares it solves only once.
    _factor: Tensor

    def _set_matrix(
        self,
        batch_shape: Sequence[int],
        event_ndim: int,
        validate_args: bool | None,
        **choices: Any,
    ) -> None:
        name, matrix = _one_of(self, **choices)
        if matrix.ndim < 2:
            raise ValueError(f"{type(self).__name__}: {name} must be a matrix or a batch of them")
        batch_shape = ctorch.broadcast_shapes(batch_shape, matrix.shape[:-2])
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        Distribution.__init__(self, batch_shape, matrix.shape[-event_ndim:], validate_args)
        if name == "precision_matrix":
            # In reverse order the inverse's lower factor is the transposed inverse of this one's.
            inverse = ctorch.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            self._factor = _whiten(inverse, _identity_like(matrix))
        else:
            self._factor = matrix if name == "scale_tril" else ctorch.linalg.cholesky(matrix)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._factor.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return (self._factor @ self._factor.mT).expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _whiten(self._factor, _identity_like(self._factor))
        return (inverse.mT @ inverse).expand(*self.batch_shape, -1, -1)


def _mahalanobis(factor: Tensor, vectors: Tensor) -> Tensor:
    """The squared lengths of `vectors` after whitening, with one solve for each factor."""
    shape = ctorch.broadcast_shapes(factor.shape[:-1], vectors.shape)
    own = (1,) * (len(shape) + 1 - factor.ndim) + tuple(factor.shape[:-2])
    shared = [dim for dim, size in enumerate(own) if size == 1]
    last = list(range(-len(shared), 0))
    columns = vectors.expand(shape).movedim(shared, last)
    kept = columns.shape[: len(shape) - len(shared)]
    count = math.prod(columns.shape[len(kept) :])
    white = _whiten(factor.reshape(*kept, shape[-1]), columns.reshape(*kept, count))
    return white.view(columns.shape).movedim(last, shared).square().sum(-1)


class MultivariateNormal(_ByMatrix):
    """The normal distribution of vectors with mean `loc`, of shape [..., n].

    Give exactly one matrix of shape [..., n, n]: `covariance_matrix`, its inverse
    `precision_matrix`, or its lower Cholesky factor `scale_tril`.
    """

    arg_constraints = {"loc": constraints.real_vector, **_ByMatrix.arg_constraints}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not loc.ndim:
            raise ValueError("MultivariateNormal: loc must be a vector or a batch of them")
        self.loc = loc
        self._set_matrix(
            loc.shape[:-1],
            1,
            validate_args,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        self.loc = loc.expand(self._extended_shape())

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = _standard_normal(
            self._extended_shape(sample_shape), self.loc.dtype, self.loc.device
        )
        return self.loc + ctorch.einsum("...ij,...j->...i", self._factor, noise)

    def _log_prob(self, value: Tensor) -> Tensor:
        return -_mahalanobis(self._factor, value - self.loc) / 2 - self._log_constant()

    def entropy(self) -> Tensor:
        return (self._log_constant() + self.event_shape[0] / 2).expand(self.batch_shape)

    def _log_constant(self) -> Tensor:
        return _log_det(self._factor) / 2 + self.event_shape[0] * HALF_LOG_TAU
