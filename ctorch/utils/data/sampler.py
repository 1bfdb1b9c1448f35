"""The order in which a loader visits the samples."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar, cast

import numpy as np

from ctorch.dispatch import float64
from ctorch.frontend.ops.random.generator import Generator
from ctorch.frontend.ops.random.sampling import rand, randint, randperm
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import as_tensor
from ctorch.utils.data._streams import draw_seed

__all__ = [
    "Sampler",
    "SequentialSampler",
    "RandomSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
    "BatchSampler",
]

_Index = TypeVar("_Index", covariant=True)

_DRAWN_AT_ONCE = 4096


class Sampler(Generic[_Index]):
    """An order of indices. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[_Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index below `len(data_source)`, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Random indices below `len(data_source)`, from shuffles or drawn with `replacement`.

    A pass gives `num_samples` of them, by default that length, and makes them lazily. It takes its
    seed from `generator`, or with None from the default one.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        self.generator = generator
        if not isinstance(replacement, bool):
            raise TypeError(f"RandomSampler: replacement must be a bool, got {replacement!r}")
        if not len(data_source):
            raise ValueError("RandomSampler: the dataset is empty, so num_samples would be 0")
        _check_count("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """How many indices one pass gives."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        # One draw now and a private stream after it, so that reading ahead changes no other draws.
        private = Generator().manual_seed(draw_seed(self.generator))
        blocks = (self._block(private).tolist() for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(blocks), self.num_samples)

    def _block(self, generator: Generator) -> Tensor:
        if self.replacement:
            return randint(len(self.data_source), (_DRAWN_AT_ONCE,), generator=generator)
        return randperm(len(self.data_source), generator=generator)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given `indices`, shuffled anew for each pass by `generator` or the default one."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        order = randperm(len(self.indices), generator=self.generator).tolist()
        return (self.indices[position] for position in order)

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices into `weights`, each drawn with a chance in proportion to its weight.

    There is a weight for each sample, not for each class, and they need not sum to 1. Without
    `replacement` no index comes twice in a pass. `generator` is as in `RandomSampler`.
    """

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        _check_count("WeightedRandomSampler", "num_samples", num_samples)
        self.weights = as_tensor(weights, float64)
        if self.weights.ndim != 1:
            raise ValueError(
                f"WeightedRandomSampler: weights must be 1-D, got shape {list(self.weights.shape)}"
            )
        self.num_samples = num_samples
        self.replacement = replacement
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        weights = self.weights.numpy(force=True)
        possible = np.flatnonzero(weights)
        needed = 1 if self.replacement else self.num_samples
        if not ((weights >= 0) & (weights < np.inf)).all() or len(possible) < needed:
            raise RuntimeError(
                "WeightedRandomSampler: the weights must be finite and not negative, and at "
                f"least {needed} of them above zero"
            )
        count = self.num_samples if self.replacement else len(possible)
        uniform = rand(count, dtype=float64, generator=self.generator).numpy()
        if self.replacement:
            bounds = weights[possible].cumsum()
            chosen = bounds[:-1].searchsorted(uniform * bounds[-1], side="right")
        else:  # a race of exponential clocks, each at the rate of its weight
            chosen = (-np.log1p(-uniform) / weights[possible]).argsort()[:needed]
        return iter(possible[chosen].tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of `sampler` in lists of `batch_size`. `drop_last` drops a short last one."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        _check_count("BatchSampler", "batch_size", batch_size)
        if not isinstance(drop_last, bool):
            raise ValueError(f"BatchSampler: drop_last must be a bool, got {drop_last!r}")
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        # islice calls `iter` for each batch, which restarts a stream that is its own iterator.
        items = itertools.chain(self.sampler)
        while batch := list(itertools.islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(cast(Sized, self.sampler)), self.batch_size)
        return whole + bool(rest and not self.drop_last)


def _check_count(caller: str, name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value <= 0:
        raise ValueError(f"{caller}: {name} must be a positive integer, got {value!r}")
