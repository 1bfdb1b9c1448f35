"""Joining samples into a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctorch import stack
from ctorch.dispatch import float64
from ctorch.frontend.core.foreign import is_foreign_tensor
from ctorch.frontend.core.pytree.nodes import mapping_like, sequence_like
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import as_tensor, tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples' tensors, arrays and numbers, keeping the structure that they share.

    `batch` is a list of samples, which becomes the first dimension of each tensor. Their shapes
    must agree. Strings stay as they are, Python floats become float64, and plain tuples become
    lists.
    """
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor):
        return stack(list(batch))
    if is_foreign_tensor(first):  # such as those that torchvision's transforms give
        return stack([as_tensor(each) for each in batch])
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
        return _fields_like(first, [default_collate(field) for field in zip(*batch, strict=True)])
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(
        "default_collate: a batch must contain tensors, numeric arrays, numbers, strings, dicts or "
        f"lists, but found {found}; convert it in the dataset, or pass a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """Turn the arrays in one sample into tensors, for a loader that does not batch."""
    if isinstance(data, Mapping):
        return mapping_like(data, {key: default_convert(each) for key, each in data.items()})
    if isinstance(data, list | tuple):
        return _fields_like(data, [default_convert(each) for each in data])
    return as_tensor(data) if _is_numeric(data) or is_foreign_tensor(data) else data


def _fields_like(sample: Sequence[Any], fields: list[Any]) -> Any:
    keeps_class = isinstance(sample, list) or hasattr(sample, "_fields")
    return sequence_like(type(sample), fields) if keeps_class else fields


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"
