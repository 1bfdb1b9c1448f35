"""The relaxed Bernoulli distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _Trials
from ctorch.distributions.transformed_distribution import TransformedDistribution
from ctorch.distributions.transforms import SigmoidTransform
from ctorch.distributions.utils import _bernoulli_log_prob, _open_uniform, broadcast_all


class LogitRelaxedBernoulli(_Trials):
    """The log-odds of a `RelaxedBernoulli` variable."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._set_chance(probs, logits)
        super().__init__(self.batch_shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = _open_uniform(self._extended_shape(sample_shape), self.logits).logit()
        return (self.logits + noise) / self.temperature

    def _log_prob(self, value: Tensor) -> Tensor:
        noise, temperature = broadcast_all(value * self.temperature - self.logits, self.temperature)
        return _bernoulli_log_prob(noise, 1, 1) + temperature.log()


class _Relaxed(TransformedDistribution):
    """A smooth stand-in for a discrete distribution, which nears it as the temperature falls."""

    base_dist: Any
    has_rsample = True

    temperature = property(lambda self: self.base_dist.temperature, doc="How smooth a draw is.")
    probs = property(lambda self: self.base_dist.probs, doc="The probabilities in the limit.")
    logits = property(lambda self: self.base_dist.logits, doc="The logits in the limit.")


class RelaxedBernoulli(_Relaxed):
    """Numbers between 0 and 1 that become `Bernoulli` draws as `temperature` goes to zero.

    `probs` or `logits` is as in `Bernoulli`.
    """

    support: Any = constraints.unit_interval

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)
