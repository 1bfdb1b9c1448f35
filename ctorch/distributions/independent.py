"""Batches of distributions, taken as one over larger events."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.transforms import _with_event_dim
from ctorch.distributions.utils import _sum_rightmost


class Independent(Distribution):
    """`base_distribution`, with its last `reinterpreted_batch_ndims` batch dimensions as events."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        cut = len(base_distribution.batch_shape) - reinterpreted_batch_ndims
        if cut < 0:
            raise ValueError(
                f"Independent: cannot take {reinterpreted_batch_ndims} dimensions from the batch "
                f"shape {list(base_distribution.batch_shape)}"
            )
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        shape = base_distribution._extended_shape()
        super().__init__(shape[:cut], shape[cut:], validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        return _with_event_dim(self.base_dist.support, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"
