"""Mixtures of distributions of one class."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self

import ctorch
from ctorch import Size, Tensor
from ctorch.distributions import constraints
from ctorch.distributions.categorical import Categorical
from ctorch.distributions.distribution import Distribution


class MixtureSameFamily(Distribution):
    """A mixture along the last batch dimension of `component_distribution`.

    `mixture_distribution` is a `Categorical` that chooses the component.
    """

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, components = mixture_distribution, component_distribution
        if not (isinstance(weights, Categorical) and isinstance(components, Distribution)):
            raise ValueError("MixtureSameFamily: expected a Categorical and a Distribution")
        *batch_shape, count = components.batch_shape
        sizes = zip(weights.batch_shape[::-1], batch_shape[::-1], strict=False)
        if count != weights.param_shape[-1] or any(a != b and 1 not in (a, b) for a, b in sizes):
            raise ValueError(
                f"MixtureSameFamily: weights of shape {list(weights.param_shape)} do not fit "
                f"components of batch shape {list(components.batch_shape)}"
            )
        self.mixture_distribution, self.component_distribution = weights, components
        self._axis = -1 - len(components.event_shape)
        shape = ctorch.broadcast_shapes(weights.batch_shape, batch_shape)
        super().__init__(shape, components.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._axis)
        return self._average(self.component_distribution.variance + offsets.square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        whole = self.expand(self.batch_shape)
        draws = whole.component_distribution.sample(sample_shape)
        chosen = whole.mixture_distribution.sample(sample_shape)
        index = chosen.reshape(*chosen.shape, *[1] * -self._axis)
        return draws.take_along_dim(index, self._axis).squeeze(self._axis)

    def _log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits).logsumexp(-1)

    def _cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._axis)))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        expanded = copy.copy(self)
        count = self.component_distribution.batch_shape[-1]
        expanded.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        expanded.component_distribution = self.component_distribution.expand((*batch_shape, count))
        expanded._batch_shape = Size(batch_shape)
        return expanded

    def _average(self, values: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return (probs.reshape(*probs.shape, *[1] * len(self.event_shape)) * values).sum(self._axis)
