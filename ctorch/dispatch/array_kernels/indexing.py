"""Reads and writes at integer indices."""

from __future__ import annotations

from math import prod
from typing import Any

from ctorch.dispatch.array_kernels.support import Array, c_order
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import KNOWN_DTYPES, bool_

# Below this many values, working out flat offsets costs more than it saves.
_FEWEST_FLAT_ADDS = 4096


def kernels(xp: Any) -> list[Kernel]:
    def index(input: Array, indices: list[Array]) -> Array:
        if indices[0].ndim == 0:  # NumPy would read these as plain integers, and return a view
            return index(input, [each[None] for each in indices])[0, ...]
        return c_order(input[tuple(indices)])

    def index_put_(target: Array, values: Array, indices: list[Array], accumulate: bool) -> None:
        if not accumulate:
            target[tuple(indices)] = values
        elif values.size < _FEWEST_FLAT_ADDS or not target.flags.c_contiguous:
            xp.add.at(target, tuple(indices), values)
        else:
            add_at_offsets(target, values, indices)

    def add_at_offsets(target: Array, values: Array, indices: list[Array]) -> None:
        """`add.at` is several times faster when all it gets are vectors."""
        leading, row = target.shape[: len(indices)], target.shape[len(indices) :]
        offsets = 0
        for index, size in zip(indices, leading, strict=True):
            from_front = index + size * (index < 0)
            offsets = offsets * size + within(from_front, size, IndexError)
        offsets = xp.add.outer(offsets * prod(row), xp.arange(prod(row)).reshape(row))
        xp.add.at(
            target.reshape(-1), offsets.ravel(), xp.broadcast_to(values, offsets.shape).ravel()
        )

    def within(index: Array, size: int, kind: type[Exception]) -> Array:
        # Seen as unsigned, a negative index is a huge one, so one pass checks both ends.
        if index.size and index.view("uint64").max() >= size:
            raise kind(f"an index is out of bounds; each must be in [0, {size - 1}]")
        return index

    def index_select(input: Array, index: Array, dim: int) -> Array:
        positions = within(index, input.shape[dim], IndexError)
        if input.flags.c_contiguous or positions.size >= input.shape[dim]:
            return input.take(positions, dim)
        return c_order(input[(*[slice(None)] * dim, positions)])  # `take` would first copy it all

    def gather(input: Array, index: Array, dim: int) -> Array:
        part = tuple(slice(None if each == dim else size) for each, size in enumerate(index.shape))
        positions = within(index, input.shape[dim], RuntimeError)
        return c_order(xp.take_along_axis(input[part], positions, dim))

    def nonzero(input: Array, count: int) -> Array:
        return xp.flatnonzero(input).astype("int64", copy=False)

    return [
        Kernel("index", index, KNOWN_DTYPES),
        Kernel("index_put_", index_put_, KNOWN_DTYPES),
        Kernel("index_select", index_select, KNOWN_DTYPES),
        Kernel("gather", gather, KNOWN_DTYPES),
        Kernel("nonzero", nonzero, (bool_,)),
    ]
