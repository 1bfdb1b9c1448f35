"""Making a batch from a dataset. The same code runs in the main process and in workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctorch.frontend.calling.calls import call
from ctorch.frontend.ops.indexing.indexed import INDEX
from ctorch.frontend.tensor.host import from_numpy
from ctorch.utils.data._collate import default_collate
from ctorch.utils.data.dataset import IterableDataset, Subset, TensorDataset
from ctorch.utils.data.sampler import BatchSampler


@dataclass(frozen=True)
class Source:
    """A task is what one batch is made from: indices, or for a stream the samples themselves."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def stream_tasks(self) -> Iterable[Any]:
        if self.batch_size is None:
            return self.dataset
        return BatchSampler(self.dataset, self.batch_size, self.drop_last)

    def stateful(self) -> list[Any]:
        """The dataset, if it is a stream that can save its state."""
        return [self.dataset] if self.is_stream and hasattr(self.dataset, "load_state_dict") else []

    def load(self, task: Any) -> Any:
        dataset = self.dataset
        if self.is_stream:
            return self.collate(task)
        if not self.batched:
            return self.collate(dataset[task])
        while _indexes_like(dataset, Subset):
            dataset, task = dataset.dataset, [dataset.indices[index] for index in task]
        if getattr(dataset, "__getitems__", None):
            return self.collate(dataset.__getitems__(task))
        if self.collate is default_collate and _indexes_like(dataset, TensorDataset):
            indices = np.array(task)
            if indices.ndim == 1 and indices.dtype == np.int64:
                rows = from_numpy(indices)
                return [call(INDEX, each, [rows.to(each.device)]) for each in dataset.tensors]
        return self.collate([dataset[index] for index in task])


def _indexes_like(dataset: Any, kind: Any) -> bool:
    """Whether `dataset` is a `kind` whose class has not changed how samples are read."""
    same = getattr(type(dataset), "__getitem__", None) is kind.__getitem__
    return same and not hasattr(dataset, "__getitems__")
