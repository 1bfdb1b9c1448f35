"""Reading a sampler or a stream in such a way that the reading can be repeated.

It may be endless, so its items are not stored. It is run again, and since the training loop may
share its generators, a journal tells where it found each one that had moved between two reads.
"""

from __future__ import annotations

import gzip
import io
import json
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.tensor import Tensor
from ctorch.utils.data._holdings import State, read_state, write_state

_END = object()
_GZIP = 31  # zlib's code for that framing
_LARGEST_JOURNAL = 64 << 20  # bytes
_LONGEST_LINE = 1 << 16
_ELEMENTS_DIGESTED = 16
_LEVELS_DIGESTED = 4
_OVERFLOW = (
    "DataLoader: this pass cannot be resumed, because its sampler or stream has shared a random "
    f"generator with other code for longer than {_LARGEST_JOURNAL >> 20} MiB can record. Give it a "
    "generator of its own"
)


class Journal:
    """The number of reads so far, a digest of what they gave, and the states that they found."""

    __slots__ = ("reads", "digest", "_lines", "_compressor")

    def __init__(self) -> None:
        self.reads = self.digest = 0
        self._lines: bytearray | None = bytearray()
        self._compressor = zlib.compressobj(1, wbits=_GZIP)  # successive states are much alike

    def record(self, path: str, state: State) -> None:
        """Note that the coming read finds the generator at `path` in `state`."""
        if self._lines is not None:
            line = json.dumps([self.reads, path, state]).encode() + b"\n"
            self._lines += self._compressor.compress(line)
            if len(self._lines) > _LARGEST_JOURNAL:
                self._lines = None

    def state_dict(self) -> dict[str, Any]:
        """What `Order.replay` takes."""
        lines = None
        if self._lines is None:
            warnings.warn(_OVERFLOW, stacklevel=2)
        else:
            lines = np.frombuffer(self._lines + self._compressor.copy().flush(), np.uint8)
        return {"reads": self.reads, "digest": self.digest, "lines": lines}


class Order:
    """An iterator over `tasks` that keeps a journal of their use of `generators`.

    With `is_known`, they draw only as they begin and always repeat, so later reads go unwatched.
    """

    def __init__(self, tasks: Iterable[Any], generators: Mapping[str, Any], is_known: bool) -> None:
        self.journal = Journal()
        self._tasks = tasks
        self._iterator: Iterator[Any] | None = None
        self._generators = generators
        self._is_known = is_known
        self._left: dict[str, State] = {}  # where the reads that drew from each generator left it

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        journal = self.journal
        if self._is_known and self._iterator is not None:
            task = next(self._iterator, _END)
        else:
            task = self._watched_read()
            if not self._is_known:
                journal.digest = digest(task, journal.digest)
        journal.reads += 1
        if task is _END:
            raise StopIteration
        return task

    def replay(self, saved: Mapping[str, Any], skipped: int) -> list[Any]:
        """Repeat the reads of a saved journal, and return the tasks after the first `skipped`."""
        if saved["lines"] is None:
            raise RuntimeError(_OVERFLOW)
        entries = _entries(saved["lines"])
        entry, tasks = next(entries, None), []
        for read in range(saved["reads"]):
            while entry is not None and entry[0] == read:
                if entry[1] in self._generators:
                    write_state(self._generators[entry[1]], entry[2])
                entry = next(entries, None)
            task = next(self, _END)
            if read >= skipped and task is not _END:
                tasks.append(task)
        check_repeated(saved["digest"], self.journal.digest)
        return tasks

    def _watched_read(self) -> Any:
        found = {path: read_state(each) for path, each in self._generators.items()}
        if self._iterator is None:
            self._iterator = iter(self._tasks)
        task = next(self._iterator, _END)
        for path, before in found.items():
            after = read_state(self._generators[path])
            if after != before:
                if before != self._left.get(path):
                    self.journal.record(path, before)
                self._left[path] = after
        return task


def digest(value: Any, start: int, levels: int = _LEVELS_DIGESTED) -> int:
    """Continue the checksum `start` with a few of the numbers and strings in `value`."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in (*value[:1], *value[-1:]) if levels else ():
            start = digest(each, start, levels - 1)
        return start
    if isinstance(value, Tensor) and value.device is HOST:
        value = value._handle
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        step = 1 + value.size // _ELEMENTS_DIGESTED
        return zlib.crc32(value.flat[::step].tobytes(), start)
    if isinstance(value, int | float | str | bytes | np.generic):
        return zlib.crc32(str(value).encode(errors="replace"), start)
    return start


def check_repeated(saved: int | None, found: int) -> None:
    """Refuse to go on if the digests differ, as some samples would come twice and others never."""
    if saved not in (None, found):
        raise RuntimeError(
            "DataLoader: the saved pass cannot be resumed, because the sampler or stream did not "
            "repeat the saved order. Keep its generator in an attribute, or give it state_dict() "
            "and load_state_dict(). To begin a new pass, restore without the loader"
        )


def _entries(lines: np.ndarray) -> Iterator[Any]:
    with gzip.GzipFile(fileobj=io.BytesIO(lines.tobytes())) as file:
        while line := file.readline(_LONGEST_LINE):
            yield json.loads(line)
