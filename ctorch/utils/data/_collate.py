"""From samples to a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctorch.dispatch import float64
from ctorch.frontend.host import as_tensor, tensor
from ctorch.frontend.ops.joining import stack
from ctorch.frontend.tensor import Tensor
from ctorch.utils._nested import map_leaves, mapping_like, sequence_like


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples' tensors, arrays and numbers, inside the nest that the samples share.

    Strings stay as they are, Python floats become float64, and plain tuples become lists.
    """
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor):
        return stack(list(batch))
    if _is_numeric(first):
        if len({np.shape(each) for each in batch}) > 1:
            raise RuntimeError(
                "default_collate: the arrays of a batch must be of equal size, got shapes "
                f"{sorted({np.shape(each) for each in batch})}; pad them in a collate_fn"
            )
        return as_tensor(np.stack(batch))
    if isinstance(first, int | float):
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return mapping_like(first, {key: default_collate([s[key] for s in batch]) for key in first})
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in batch):
            raise RuntimeError(
                "default_collate: the samples of a batch must be of equal size, got lengths "
                f"{sorted({len(sample) for sample in batch})}; pad them in a collate_fn"
            )
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        keeps_class = isinstance(first, list) or hasattr(first, "_fields")
        return sequence_like(first, fields) if keeps_class else fields
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(
        "default_collate: a batch must contain tensors, numeric arrays, numbers, strings, dicts or "
        f"lists, but found {found}; convert it in the dataset, or pass a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """One sample with its NumPy arrays turned into tensors, for a loader that does not batch."""
    if type(data) is tuple:
        return [default_convert(each) for each in data]
    return map_leaves(lambda leaf: as_tensor(leaf) if _is_numeric(leaf) else leaf, data)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"
