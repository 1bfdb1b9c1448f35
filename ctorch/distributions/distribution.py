"""The interface of a distribution, and what all of them share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, Self

import ctorch
from ctorch import Size, Tensor
from ctorch.distributions import constraints
from ctorch.distributions.utils import (
    _open_uniform,
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from ctorch.frontend.transforms.levels import holds_throughout


class Distribution:
    """A batch of probability distributions, each over tensors of `event_shape`.

    The parameters broadcast together to `batch_shape`, apart from the last dimensions of those that
    are vectors or matrices. A parameter that is one number for each distribution may as a rule be a
    Python number.

    A subclass lists its parameters in `arg_constraints` and its values in `support`. With
    `validate_args`, anything outside them raises a `ValueError`. None follows
    `set_default_validate_args`, which starts as True.
    """

    has_rsample: bool = False
    has_enumerate_support: bool = False
    arg_constraints: Any = MappingProxyType({})
    support: Any = None
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_pending = name not in vars(self) and self._is_lazy(name)
            if not (is_pending or constraints.is_dependent(constraint)):
                self._require(constraint, getattr(self, name), f"parameter {name}")

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their arguments, which makes them read values."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected a bool, got {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one value."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws outside the graph, of shape `sample_shape + batch_shape + event_shape`."""
        with ctorch.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients flow to the parameters. See `has_rsample`."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`n` draws from each distribution of the batch."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at `value`."""
        return self._log_prob(self._validate_sample(value))

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most `value`."""
        return self._cdf(self._validate_sample(value))

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile of each probability in `value`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every value along a first dimension. The batch has sizes of 1 unless `expand`."""
        values = self._values()
        values = values.view(-1, *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(-1, *self._extended_shape()) if expand else values

    def entropy(self) -> Tensor:
        """The entropy of each distribution of the batch, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same distributions over a larger `batch_shape`, with the parameters as views."""
        expanded = object.__new__(type(self)) if _instance is None else _instance
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and (name in self.arg_constraints or self._is_lazy(name)):
                value = value.expand((*batch_shape, *value.shape[len(self.batch_shape) :]))
            elif isinstance(value, Distribution):
                value = value.expand((*batch_shape, *value.batch_shape[len(self.batch_shape) :]))
            vars(expanded).setdefault(name, value)
        expanded._batch_shape = Size(batch_shape)
        return expanded

    def __repr__(self) -> str:
        shown = [
            f"{name}: {value if value.numel() == 1 else value.shape}"
            for name in self.arg_constraints
            if isinstance(value := vars(self).get(name), Tensor)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def _cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _values(self) -> Tensor:
        """The support of one distribution, along the first dimension."""
        raise self._lacks("enumerate_support")

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _is_lazy(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), lazy_property)

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """An empty instance, which a subclass's own `expand` fills."""
        return object.__new__(type(self)) if _instance is None else _instance

    def _validate_sample(self, value: Tensor) -> Tensor:
        if not self._validate_args:
            return value
        name, expected = type(self).__name__, self._extended_shape()
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, got {type(value).__name__}")
        sizes = zip(value.shape[::-1], expected[::-1], strict=False)
        if value.shape[value.ndim - len(self.event_shape) :] != self.event_shape or any(
            given != wanted and 1 not in (given, wanted) for given, wanted in sizes
        ):
            raise ValueError(
                f"{name}: a value of shape {list(value.shape)} does not fit the batch shape "
                f"{list(self.batch_shape)} and event shape {list(self.event_shape)}"
            )
        if self.support is not None:
            self._require(self.support, value, "the value")
        return value

    def _require(self, constraint: constraints.Constraint, value: Tensor, what: str) -> None:
        if not value.is_meta and not holds_throughout(constraint.check(value)):
            raise ValueError(
                f"{type(self).__name__}: expected {what} to satisfy {constraint}, but found "
                f"invalid values:\n{value}"
            )


class _ByQuantiles(Distribution):
    """A distribution of single numbers that is drawn from through its `icdf`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        parameter = getattr(self, next(iter(self.arg_constraints)))
        return self.icdf(_open_uniform(self._extended_shape(sample_shape), parameter))


class _Trials(Distribution):
    """A distribution whose chance of success is given as `probs` or as log-odds, `logits`."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": constraints.real}

    def _set_chance(self, probs: Any, logits: Any, *others: Any) -> tuple[Tensor, ...]:
        """Keep whichever was given, and return `others` broadcast with it."""
        name, given = _one_of(self, probs=probs, logits=logits)
        *broadcast, chance = broadcast_all(*others, given)
        setattr(self, name, chance)
        self._given = name
        self._batch_shape = chance.shape
        return tuple(each.to(chance.dtype) for each in broadcast)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of success."""
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of success."""
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self.batch_shape


class _Classes(Distribution):
    """A distribution over the classes along the last dimension of `probs` or `logits`."""

    arg_constraints: Any = {"probs": constraints.simplex, "logits": constraints.real_vector}

    def _set_classes(self, probs: Tensor | None, logits: Tensor | None) -> Size:
        """Keep whichever was given, normalised, and return its shape."""
        name, given = _one_of(self, probs=probs, logits=logits)
        if not given.ndim:
            raise ValueError(f"{type(self).__name__}: {name} needs a dimension of classes")
        setattr(self, name, given.log_softmax(-1) if probs is None else given / given.sum(-1, True))
        self._given, self._num_events = name, given.shape[-1]
        return given.shape

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of each class."""
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithm of `probs`."""
        return probs_to_logits(self.probs)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return Size((*self.batch_shape, self._num_events))

    def _draw_classes(self, sample_shape: Sequence[int]) -> Tensor:
        count = math.prod(sample_shape)
        drawn = self.probs.reshape(-1, self._num_events).multinomial(max(count, 1), True)
        return drawn.T[:count].reshape((*sample_shape, *self.batch_shape))

    def _class_entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=ctorch.finfo(self.logits.dtype).min)).sum(-1)


def _one_of(distribution: Distribution, **choices: Any) -> tuple[str, Any]:
    """The name and the value of the one argument among `choices` that was given."""
    given = [(name, value) for name, value in choices.items() if value is not None]
    if len(given) != 1:
        raise ValueError(f"{type(distribution).__name__}: give exactly one of {', '.join(choices)}")
    return given[0]
