"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _Classes


class Categorical(_Classes):
    """The number of a class, drawn in proportion to `probs` or to `exp(logits)`.

    Give exactly one of the two, as a tensor whose last dimension runs over the classes. It is
    normalised, and its other dimensions are the batch.
    """

    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._set_classes(probs, logits)[:-1], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw_classes(sample_shape)

    def _log_prob(self, value: Tensor) -> Tensor:
        shape = ctorch.broadcast_shapes(value.shape, self.batch_shape)
        index = value.long().expand(shape)[..., None]
        return self.logits.expand(*shape, self._num_events).gather(-1, index)[..., 0]

    def entropy(self) -> Tensor:
        return self._class_entropy()

    def _values(self) -> Tensor:
        return ctorch.arange(self._num_events, device=self.probs.device)
