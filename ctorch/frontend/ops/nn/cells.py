"""The cells of adaptive pooling: an even grid over an image, in which neighbours may overlap."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ctorch.dispatch import NUMERIC_DTYPES, HostArray, Shape, Spec, int64
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.ops.nn.pooling import max_pool2d

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _cells(length: int, count: int) -> tuple[HostArray, HostArray]:
    """A row of positions for each cell, as many as the largest has, and where each cell ends."""
    cells = np.arange(count)[:, None]
    starts, stops = cells * length // count, -(-(cells + 1) * length // count)
    return starts + np.arange((stops - starts).max()), stops


def cell_means(length: int, count: int) -> tuple[HostArray, HostArray]:
    """The design of the `Filter` that averages each cell."""
    positions, stops = _cells(length, count)
    inside = positions < stops
    return np.where(inside, positions, -1), inside / inside.sum(1, keepdims=True)


def _by_tiling(input: Tensor, counts: Shape) -> Tensor:
    """The cells are laid side by side, and the smaller ones filled up with their last entries."""
    tiled, kernel, origins = input, [], []
    for dim, count in enumerate(counts, input.ndim - 2):
        positions, stops = _cells(input.shape[dim], count)
        origins.append(input.new_tensor(np.minimum(positions, stops - 1).ravel(), dtype=int64))
        kernel.append(positions.shape[1])
        tiled = tiled.index_select(dim, origins[-1]) if input.shape[dim] % count else tiled
    pixels = origins[0].unsqueeze(1) * input.shape[-1] + origins[1]
    return pixels.take(max_pool2d(tiled, kernel, return_indices=True)[1])


# For `counts` cells down and across: `row * width + column` of the first largest element of each,
# or of its last NaN.
CELL_ARGMAX = Operation(
    "cell_argmax(input; counts)",
    lambda input, counts: Spec.dense((*input.shape[:-2], *counts), int64),
    dtypes=NUMERIC_DTYPES,
    gradient=(),
    decomposition=_by_tiling,
)
