"""Keeping a backward pass in order with the streams that its forward pass ran on.

The pass runs on the caller's streams. It must not read a saved tensor before the forward's stream
has written it, and that stream must not reuse the tensor's memory before the pass has read it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ctorch.dispatch import device, registry
from ctorch.dispatch.streams import Stream
from ctorch.frontend.autograd.graph import Node, next_order, nodes_since
from ctorch.frontend.core.hardware import catch_up

# By device and address: a stream, and the `next_order()` of when it last ceased to be current.
# Only older nodes can have run on it, so nodes need not note their stream.
left_streams: dict[tuple[device, int], tuple[Stream, int]] = {}


def note_leaving(stream: Stream) -> None:
    """Note that another stream is about to be current in place of `stream`."""
    left_streams[stream.device, stream.address] = stream, next_order()


@contextmanager
def in_order_with_forward(roots: Sequence[Node]) -> Iterator[None]:
    """Queue a block between the earlier and later work of the streams behind the nodes `roots`."""
    orders = [node.order for node in nodes_since(sys.maxsize, roots) if node.edges]
    oldest, pairs = max(orders, default=-sys.maxsize), []
    for other, left_at in list(left_streams.values()):
        if oldest > left_at and (streams := registry.backend_for(other.device.type).streams):
            current = streams.current(other.device)
            if current.address != other.address:
                current.wait_for(other.mark())
                pairs.append((current, other))
    try:
        yield
    finally:
        for current, other in pairs:
            catch_up()
            other.wait_for(current.mark())
