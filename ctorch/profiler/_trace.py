"""Events in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ctorch.profiler._event import FunctionEvent

# PyTorch's categories, which tools that read its traces select by.
_CATEGORIES = {"op": "cpu_op", "node": "cpu_op", "label": "user_annotation", "module": "module"}
_FIRST_DEVICE_TRACK = 1 << 30  # above the ids of threads


def write_trace(
    path: str | os.PathLike[str], events: Iterable[FunctionEvent], metadata: Mapping[str, Any]
) -> None:
    """Write the trace as JSON, which is compressed if `path` ends in ".gz"."""
    entries = list(_entries(events))
    data = json.dumps({**metadata, "displayTimeUnit": "ms", "traceEvents": entries}).encode()
    Path(path).write_bytes(gzip.compress(data) if os.fspath(path).endswith(".gz") else data)


def _entries(events: Iterable[FunctionEvent]) -> Iterator[dict[str, Any]]:
    process = os.getpid()
    tracks: dict[str, int] = {}  # the devices, which are shown as threads
    for event in events:
        details = {
            "kernel": event.kernel,
            "module": event.module,
            "args": event.args,
            "Input Dims": event.input_shapes,
            "flops": event.flops,
            "Call stack": ";".join(event.stack),
        }
        start, end = event.time_range
        entry = {
            "ph": "X",
            "cat": _CATEGORIES[event.kind],
            "name": f"nn.Module: {event.key}" if event.kind == "module" else event.key,
            "pid": process,
            "tid": event.thread,
            "ts": start,
            "dur": end - start,
            "args": {name: value for name, value in details.items() if value},
        }
        yield entry
        if event.device_start is not None:
            track = tracks.setdefault(event.device, _FIRST_DEVICE_TRACK + len(tracks))
            time = {"ts": event.device_start, "dur": event.self_device_time_total}
            yield {**entry, **time, "cat": "kernel", "tid": track}
        if event.allocated is not None:
            level = {"name": f"memory of {event.device}", "args": {"bytes": event.allocated}}
            yield {"ph": "C", "pid": process, "tid": event.thread, "ts": end, **level}
    for name, track in tracks.items():
        yield {
            "ph": "M",
            "name": "thread_name",
            "pid": process,
            "tid": track,
            "args": {"name": name},
        }
