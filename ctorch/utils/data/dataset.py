"""Collections of samples, and ways to cut and join them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar, cast

from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.ops.random.generator import Generator, default_generator
from ctorch.frontend.ops.random.sampling import randperm
from ctorch.frontend.tensor import Tensor

__all__ = [
    "Dataset",
    "IterableDataset",
    "TensorDataset",
    "Subset",
    "ConcatDataset",
    "ChainDataset",
    "random_split",
]

_Item = TypeVar("_Item", covariant=True)


class Dataset(Generic[_Item]):
    """Samples by index. A subclass defines `__getitem__`, and usually `__len__`.

    It may also define `__getitems__(indices)`, which returns a batch's samples as a list.
    """

    def __getitem__(self, index: Any) -> _Item:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Dataset[_Item]) -> ConcatDataset[_Item]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Item], Iterable[_Item]):
    """A stream of samples. A subclass defines `__iter__`.

    Every worker process runs the whole stream, unless it picks its share by `get_worker_info()`.
    """

    def __add__(self, other: Dataset[_Item]) -> Any:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not all(isinstance(each, Tensor) for each in tensors):
            kinds = ", ".join(type(each).__name__ for each in tensors)
            refuse_foreign_tensors("TensorDataset", *tensors)
            raise TypeError(f"TensorDataset: expected tensors, got {kinds}; use ctorch.as_tensor()")
        lengths = [each.size(0) for each in tensors]
        if len(set(lengths)) > 1:  # the class of this error is PyTorch's
            raise AssertionError(f"TensorDataset: size mismatch: the tensors have {lengths} rows")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([each[index] for each in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[_Item]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_Item], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> _Item:
        if isinstance(index, list):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[_Item]):
    """The indexed `datasets`, end to end."""

    def __init__(self, datasets: Iterable[Dataset[_Item]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError(
                "ConcatDataset: needs one or more indexed datasets; for streams use ChainDataset"
            )
        self.cumulative_sizes = list(itertools.accumulate(map(_length, self.datasets)))

    def __getitem__(self, index: int) -> _Item:
        if not -len(self) <= index < len(self):
            kind = ValueError if index < 0 else IndexError  # as in PyTorch
            raise kind(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        position = index % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """The streams in `datasets`, one after the other."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(
    dataset: Dataset[_Item],
    lengths: Sequence[int | float],
    generator: Generator | None = default_generator,
) -> list[Subset[_Item]]:
    """Deal the samples of `dataset` at random into a disjoint `Subset` for each of `lengths`.

    Those are counts that sum to its length, or fractions that sum to 1, whose leftover samples go
    to the first subsets. A `generator` with a fixed seed gives the same split every time.
    """
    total = _length(dataset)
    if math.isclose(sum(lengths), 1) and all(0 <= each <= 1 for each in lengths):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for leftover in range(total - sum(counts)):
            counts[leftover % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: subset {counts.index(0)} is empty", stacklevel=2)
    else:
        counts = [int(each) for each in lengths]
        if counts != list(lengths) or sum(counts) != total or min(counts) < 0:
            raise ValueError(
                f"random_split: lengths {list(lengths)} must be counts that sum to the dataset's "
                f"{total} samples, or fractions that sum to 1"
            )
    order = randperm(total, generator=generator).tolist()
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Subset(dataset, order[start:stop]) for start, stop in bounds]


def _length(dataset: Dataset[Any]) -> int:
    return len(cast(Sized, dataset))
