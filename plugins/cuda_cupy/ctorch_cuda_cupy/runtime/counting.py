"""Counts of what the generated kernels do, which `describe` reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Counts:
    """The launches of each kernel, and the bytes of the arrays that they read and write."""

    def __init__(self) -> None:
        self.launches: Counter[str] = Counter()
        self.nbytes: Counter[str] = Counter()

    def add(self, name: str, nbytes: int) -> None:
        self.launches[name] += 1
        self.nbytes[name] += nbytes

    def __str__(self) -> str:
        lines = [
            f"{name}: {self.launches[name]} launches, {nbytes} bytes"
            for name, nbytes in self.nbytes.most_common()
        ]
        total = f"{self.launches.total()} launches that move {self.nbytes.total()} bytes"
        return "\n    ".join([f"generated kernels: {total}", *lines])


active: ContextVar[Counts | None] = ContextVar("counts", default=None)


@contextmanager
def counting() -> Iterator[Counts]:
    """Count the launches that this thread makes in the block."""
    token = active.set(counts := Counts())
    try:
        yield counts
    finally:
        active.reset(token)
