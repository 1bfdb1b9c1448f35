"""Telling ctorch's own CUDA graphs from those that a program captures with CuPy."""

from __future__ import annotations

from typing import Any

import cupy

_own_streams: dict[int, Any] = {}
# Whether a graph of the program's holds any of our launches. Its replays write to tensors unseen.
has_foreign_graph = False


def own_stream(device: int) -> Any:
    """The default stream cannot be captured, and a user's may be in use by another thread."""
    if device not in _own_streams:
        _own_streams.setdefault(device, cupy.cuda.Stream(non_blocking=True))
    return _own_streams[device]


def note_launch(stream: Any) -> None:
    """Set `has_foreign_graph` if the program is capturing `stream`."""
    global has_foreign_graph
    if stream.ptr and stream.is_capturing() and stream is not _own_streams.get(stream.device_id):
        has_foreign_graph = True
