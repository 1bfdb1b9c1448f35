"""The Wishart distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _one_of
from ctorch.distributions.exp_family import ExponentialFamily
from ctorch.distributions.gamma import Gamma
from ctorch.distributions.multivariate_normal import _ByMatrix
from ctorch.distributions.utils import _diagonal, _log_det, _standard_normal


class Wishart(_ByMatrix, ExponentialFamily):
    """The sum of the outer products of `df` normal vectors with mean 0.

    Give exactly one of their `covariance_matrix`, `precision_matrix` and `scale_tril`, as in
    `MultivariateNormal`.
    """

    arg_constraints = {**_ByMatrix.arg_constraints, "df": constraints.positive}
    support = constraints.positive_definite
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        choices = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        matrix = _one_of(self, **choices)[1]
        self.df = df if isinstance(df, Tensor) else matrix.new_full((), df)
        self._set_matrix(self.df.shape, 2, validate_args, **choices)
        self.df, self._size = self.df.expand(self.batch_shape), matrix.shape[-1]
        self._require(constraints.greater_than(self._size - 1), self.df, "parameter df")

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df[..., None, None] - self._size - 1
        return ctorch.where(excess > 0, excess, math.nan) * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        own = _diagonal(self.covariance_matrix)
        products = own[..., :, None] * own[..., None, :]
        return self.df[..., None, None] * (self.covariance_matrix.square() + products)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Bartlett's decomposition."""
        degrees = self.df[..., None] - ctorch.arange(self._size, device=self.df.device)
        lengths = Gamma(degrees / 2, 0.5, validate_args=False).rsample(sample_shape).sqrt()
        below = _standard_normal(self._extended_shape(sample_shape), lengths.dtype, lengths.device)
        factor = self._factor @ (ctorch.diag_embed(lengths) + below.tril(-1))
        return factor @ factor.mT

    def _log_prob(self, value: Tensor) -> Tensor:
        trace = (self.precision_matrix * value).sum((-2, -1))
        volume = (self.df - self._size - 1) * ctorch.linalg.slogdet(value).logabsdet
        return (volume - trace) / 2 - self._log_constant()

    def entropy(self) -> Tensor:
        return self._cross_entropy(self)

    def _cross_entropy(self, other: Wishart) -> Tensor:
        steps = ctorch.arange(self._size, device=self.df.device)
        mean_log_det = ((self.df[..., None] - steps) / 2).digamma().sum(-1) + self._log_scale()
        trace = (other.precision_matrix * self.mean).sum((-2, -1))
        return other._log_constant() - ((other.df - self._size - 1) * mean_log_det - trace) / 2

    def _log_scale(self) -> Tensor:
        return _log_det(self._factor) + self._size * math.log(2)

    def _log_constant(self) -> Tensor:
        return self.df / 2 * self._log_scale() + ctorch.mvlgamma(self.df / 2, self._size)
