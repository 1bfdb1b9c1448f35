"""Events in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import gzip
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ctorch.profiler._event import FunctionEvent

# PyTorch's categories, which tools that read its traces select by.
_CATEGORIES = {"op": "cpu_op", "node": "cpu_op", "label": "user_annotation", "module": "module"}
_FIRST_ADDED_TRACK = 1 << 30  # above the ids of threads


def write_trace(
    path: str | os.PathLike[str], events: Sequence[FunctionEvent], metadata: Mapping[str, Any]
) -> None:
    """Write the trace as JSON, which is compressed if `path` ends in ".gz"."""
    process = os.getpid()
    entries = [{"pid": process, **entry} for entry in _entries(events)]
    data = json.dumps({**metadata, "displayTimeUnit": "ms", "traceEvents": entries}).encode()
    Path(path).write_bytes(gzip.compress(data) if os.fspath(path).endswith(".gz") else data)


class _Tracks:
    """The rows of a trace, which viewers know as threads.

    Perfetto drops a span that begins inside another on its track and ends after it, as a block does
    in which a profile steps. Such a span gets a further track.
    """

    def __init__(self) -> None:
        self.added: dict[str, int] = {}
        self._open_ends: defaultdict[int, list[float]] = defaultdict(list)

    def place(self, owner: int | str, start: float, end: float) -> int:
        """The track for a span of a thread or a device. Spans must come in the order they began."""
        name = owner if isinstance(owner, str) else f"thread {owner}"
        track = self._named(owner) if isinstance(owner, str) else owner
        for number in itertools.count(2):
            ends = self._open_ends[track]
            while ends and ends[-1] <= start:
                ends.pop()
            if not ends or end <= ends[-1]:
                break
            track = self._named(f"{name}, row {number}")
        ends.append(end)
        return track

    def _named(self, name: str) -> int:
        return self.added.setdefault(name, _FIRST_ADDED_TRACK + len(self.added))


def _entries(events: Sequence[FunctionEvent]) -> Iterator[dict[str, Any]]:
    tracks = _Tracks()
    for start, end, owner, entry in sorted(_spans(events), key=lambda span: (span[0], -span[1])):
        start, end = round(start, 3), round(end, 3)  # or neighbours may overlap by a nanosecond
        track = tracks.place(owner, start, end)
        yield {"ph": "X", "tid": track, "ts": start, "dur": round(end - start, 3), **entry}
    for event in events:
        if event.allocated is not None:
            level = {"name": f"memory of {event.device}", "args": {"bytes": event.allocated}}
            yield {"ph": "C", "tid": event.thread, "ts": event.time_range.end, **level}
    for name, track in tracks.added.items():
        yield {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": name}}


def _spans(
    events: Sequence[FunctionEvent],
) -> Iterator[tuple[float, float, int | str, dict[str, Any]]]:
    """The start, end, thread or device, and description of each span on the host or a device."""
    for event in events:
        details = {
            "kernel": event.kernel,
            "module": event.module,
            "args": event.args,
            "Input Dims": event.input_shapes,
            "flops": event.flops,
            "Call stack": ";".join(event.stack),
        }
        entry = {
            "cat": _CATEGORIES[event.kind],
            "name": f"nn.Module: {event.key}" if event.kind == "module" else event.key,
            "args": {name: value for name, value in details.items() if value},
        }
        yield *event.time_range, event.thread, entry
        if event.device_start is not None:
            end = event.device_start + event.self_device_time_total
            yield event.device_start, end, event.device, {**entry, "cat": "kernel"}
