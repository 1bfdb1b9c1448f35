"""The continuous Bernoulli distribution."""

from __future__ import annotations

from collections.abc import Callable

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _ByQuantiles, _Trials
from ctorch.distributions.exp_family import ExponentialFamily


class ContinuousBernoulli(_Trials, _ByQuantiles, ExponentialFamily):
    """The density on [0, 1] in proportion to `probs ** x * (1 - probs) ** (1 - x)`.

    Give either `probs` or its log-odds, `logits`. Where `probs` is within `lims`, Taylor series
    replace formulas that divide zero by zero.
    """

    support = constraints.unit_interval

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._set_chance(probs, logits)
        self._lims = lims
        super().__init__(self.batch_shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._by_logits(
            lambda t: 0.5 / (t / 2).tanh() - 1 / t + 0.5, lambda t: 0.5 + t / 12 - t**3 / 720
        )

    @property
    def variance(self) -> Tensor:
        return self._by_logits(
            lambda t: 1 / t**2 - 0.25 / (t / 2).sinh() ** 2, lambda t: 1 / 12 - t**2 / 240
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        return value * self.logits - self._log_constant()

    def _cdf(self, value: Tensor) -> Tensor:
        x = value.clamp(0, 1)
        return self._by_logits(
            lambda t: (t * x).expm1() / t.expm1(),
            lambda t: x + x * (x - 1) * t * (0.5 + t * (2 * x - 1) / 12),
        )

    def icdf(self, value: Tensor) -> Tensor:
        return self._by_logits(
            lambda t: (value * t.expm1()).log1p() / t,
            lambda t: value + value * (1 - value) * t * (0.5 + t * (1 - 2 * value) / 6),
        )

    def entropy(self) -> Tensor:
        return -self._log_prob(self.mean)

    def _log_constant(self) -> Tensor:
        return self._by_logits(
            lambda t: t.clamp(min=0) + (-(-t.abs()).expm1() / t.abs()).log(),
            lambda t: t / 2 + t**2 / 24 - t**4 / 2880,
        )

    def _by_logits(
        self, formula: Callable[[Tensor], Tensor], series: Callable[[Tensor], Tensor]
    ) -> Tensor:
        is_central = (self.probs > self._lims[0]) & (self.probs <= self._lims[1])
        outer = formula(ctorch.where(is_central, 1.0, self.logits))
        return ctorch.where(is_central, series(self.logits), outer)
