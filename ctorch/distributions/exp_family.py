"""Exponential families, whose entropy and divergence follow from their log-normaliser."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.utils import _sum_rightmost


class ExponentialFamily(Distribution):
    """A base for densities `exp(t(x) . theta - F(theta) + k(x))`.

    A subclass gives theta as `_natural_params`, F as `_log_normalizer`, and the expected value of
    k as `_mean_carrier_measure`. It gets `entropy` and `kl_divergence` from those.
    """

    _natural_params: Sequence[Tensor]
    _mean_carrier_measure: Tensor | float
    _log_normalizer: Callable[..., Tensor]

    def entropy(self) -> Tensor:
        return -self._expected_exponent(self) - self._mean_carrier_measure

    def _expected_exponent(self, other: ExponentialFamily) -> Tensor:
        """The mean, under this distribution, of the logarithm of `other`'s density without k."""
        with ctorch.inference_mode(False):
            natural = [each.clone().requires_grad_() for each in self._natural_params]
            total = self._log_normalizer(*natural).sum()
            means = ctorch.autograd.grad(total, natural, create_graph=True)
        exponent = -other._log_normalizer(*other._natural_params)
        for mean, parameter in zip(means, other._natural_params, strict=True):
            exponent = exponent + _sum_rightmost(
                mean * parameter, mean.ndim - len(self.batch_shape)
            )
        return exponent
