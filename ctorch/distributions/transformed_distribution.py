"""Distributions of a function of another's draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.independent import Independent
from ctorch.distributions.transforms import ComposeTransform, Transform, _with_event_dim
from ctorch.distributions.utils import _sum_rightmost


class TransformedDistribution(Distribution):
    """The draws of `base_distribution`, passed through each of `transforms` in turn."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = transforms if isinstance(transforms, list) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"{type(self).__name__}: expected a Transform or a list of them")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        missing = whole.domain.event_dim - len(base.event_shape)
        if missing > len(base.batch_shape):
            raise ValueError(
                f"{type(self).__name__}: the transforms need {whole.domain.event_dim} dimensions, "
                f"and a draw has shape {list(base._extended_shape())}"
            )
        shape = whole.forward_shape(base._extended_shape())
        needed = whole.inverse_shape(shape)
        if tuple(needed) != base._extended_shape():
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        self.base_dist = Independent(base, missing) if missing > 0 else base
        self.has_rsample = base.has_rsample
        cut = len(self.base_dist.batch_shape)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return _with_event_dim(self.transforms[-1].codomain, len(self.event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with ctorch.no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        stretch: Any = 0.0
        event_dim = len(self.event_shape)
        for transform in reversed(self.transforms):
            source, extra = transform.inv(value), event_dim - transform.codomain.event_dim
            stretch = stretch + _sum_rightmost(transform.log_abs_det_jacobian(source, value), extra)
            value, event_dim = source, transform.domain.event_dim + extra
        return self.base_dist.log_prob(value) - stretch

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._oriented(value)))

    def _forward(self, value: Tensor) -> Tensor:
        for transform in self.transforms:
            value = transform(value)
        return value

    def _oriented(self, probability: Tensor) -> Tensor:
        """The complement of `probability` wherever the transforms reverse the order."""
        sign = math.prod(each.sign for each in self.transforms)
        return probability * sign + (1 - sign) / 2
