"""Collectives in a device's own memory, for backends that can reach other processes' devices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from ctorch.dispatch.dtypes import dtype
from ctorch.dispatch.streams import Stream


class Communicator(ABC):
    """One rank's end of a process group. Every rank makes the same calls in the same order.

    The handles are contiguous, and may be empty. Calls come from any thread, one at a time. With a
    `stream`, they only queue their work on it, and ctorch orders that with the other streams.
    An `op` is "SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR" or "BXOR".
    """

    stream: Stream | None = None

    @abstractmethod
    def can_reduce(self, dtype: dtype, op: str) -> bool:
        """Whether `op` can combine elements of `dtype`. If not, they go through the host."""

    @abstractmethod
    def all_reduce(self, values: Any, op: str) -> None:
        """Replace `values` with the combination of every rank's."""

    @abstractmethod
    def reduce_scatter(self, output: Any, rows: Any, op: str) -> None:
        """Combine the ranks' `rows`, one for each rank, and put this rank's row in `output`."""

    @abstractmethod
    def broadcast(self, values: Any, root: int) -> None:
        """Replace `values` with those of rank `root`."""

    @abstractmethod
    def all_gather(self, rows: Any, values: Any) -> None:
        """Fill `rows` with each rank's `values`."""

    @abstractmethod
    def exchange(self, sent: Mapping[int, Any], received: Mapping[int, Any]) -> None:
        """Send and receive handles, all at once. The keys are the peers, and may be this rank."""
