"""Filters: the sparse matrices with which the op `resample` blends the entries of one dimension."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ctorch.dispatch.contract import HostArray


class Taps(NamedTuple):
    """Output `i` sums `weights[j] * input[sources[j]]` over `starts[i] <= j < starts[i + 1]`."""

    starts: HostArray
    sources: HostArray
    weights: HostArray


@dataclass(frozen=True, repr=False)
class Filter:
    """A linear map from `length` entries to `count`, or with `is_transposed` the other way.

    `design(length, count, *settings)` gives a matrix of sources and one of weights, with a row for
    each output. A source of -1 stands for none.
    """

    design: Callable[..., tuple[HostArray, HostArray]]
    length: int
    count: int
    settings: tuple[Hashable, ...] = ()
    is_transposed: bool = False

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of inputs and of outputs."""
        return (self.count, self.length) if self.is_transposed else (self.length, self.count)

    def transposed(self) -> Filter:
        """The filter that takes the gradient of this one's outputs to that of its inputs."""
        return replace(self, is_transposed=not self.is_transposed)

    def taps(self) -> Taps:
        """Compute the matrix, in compressed rows."""
        table, shares = self.design(self.length, self.count, *self.settings)
        present = table >= 0
        outputs, sources, weights = present.nonzero()[0], table[present], shares[present]
        sources = sources.astype(np.int64)
        if self.is_transposed:
            order = sources.argsort(kind="stable")
            outputs, sources, weights = sources[order], outputs[order], weights[order]
        return Taps(outputs.searchsorted(np.arange(self.sizes[1] + 1)), sources, weights)

    def __repr__(self) -> str:
        name = self.design.__name__.lstrip("_") + " transposed" * self.is_transposed
        return f"<{name}: {self.sizes[0]} to {self.sizes[1]}>"
