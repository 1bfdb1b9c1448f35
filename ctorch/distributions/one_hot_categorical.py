"""The one-hot categorical distribution."""

from __future__ import annotations

from collections.abc import Sequence

import ctorch
from ctorch import Tensor
from ctorch.distributions import constraints
from ctorch.distributions.distribution import _Classes
from ctorch.distributions.utils import _identity_like
from ctorch.nn import functional as F


class OneHotCategorical(_Classes):
    """`Categorical`, with the same arguments, and with each class as a one-hot vector."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        shape = self._set_classes(probs, logits)
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return F.one_hot(self.probs.argmax(-1), self._num_events)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return F.one_hot(self._draw_classes(sample_shape), self._num_events).to(self.probs.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        return ctorch.where(value != 0, self.logits, 0.0).sum(-1)

    def entropy(self) -> Tensor:
        return self._class_entropy()

    def _values(self) -> Tensor:
        return _identity_like(self.probs)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs - self.probs.detach() + self.sample(sample_shape)
