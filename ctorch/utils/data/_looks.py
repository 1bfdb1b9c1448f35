"""Telling a look at one batch from the loop that a restored pass is waiting for.

Both call the loader in the same way. So a pass notes its *reader*, the line that asked for its
first batch. A look is another line that takes a single batch, on which nothing is trained.
"""

from __future__ import annotations

import linecache
import zlib
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.utils.data._holdings import GLOBAL_GENERATORS, State, read_state, write_state


def reader_at(frame: FrameType) -> int:
    """A checksum of the function's name and the line's text, which other edits leave alone."""
    return zlib.crc32(f"{frame.f_code.co_name} {_line_at(frame)}".encode(errors="replace"))


class Restored:
    """A loader's restored `state`, kept in case its pass goes to a look rather than to `reader`."""

    def __init__(self, state: Mapping[str, Any], reader: int | None) -> None:
        self.state, self.reader = state, reader
        self._before = self._after = _global_states()
        self._passes_run = passes_run[0]
        self.looker: int | None = None

    def begin(self) -> None:
        """Note that an iterator is about to take up the pass."""
        self._before = _global_states()

    def look(self, batches: Iterator[Any], loader: Iterable[Any], frame: FrameType) -> Any:
        """The next of `batches`, for a `frame` that is not the saved reader."""
        try:
            batch = next(batches)
        except StopIteration:
            if "next(iter(" not in _line_at(frame):
                raise
            batch = next(iter(loader))  # the state was taken after the pass's last batch
        self._after, self._passes_run = _global_states(), passes_run[0]
        self.looker = reader_at(frame)
        return batch

    def was_trained_on(self) -> bool:
        """Whether a backward pass has run since the look, which then was none."""
        return passes_run[0] != self._passes_run

    def undo_draws(self) -> None:
        """Take back the look's draws from each global generator that has not been used since."""
        for name, state in _global_states().items():
            if state == self._after[name]:
                write_state(GLOBAL_GENERATORS[name], self._before[name])


def _line_at(frame: FrameType) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).strip()


def _global_states() -> dict[str, State]:
    return {name: read_state(each) for name, each in GLOBAL_GENERATORS.items()}
