"""Checks of a backend's copies, DLPack and streams. Each yields the breaches that it finds."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ctorch
from ctorch.dispatch import HostArray, bool_, device, dtype, registry
from ctorch.dispatch.dlpack import VERSION, Capsule


def _values(element: dtype) -> HostArray:
    last = 0 if element is bool_ else 32  # one of the 8-bit floats has only powers of two
    return np.array([1, 2, 4, 0.5, 16, last]).reshape(2, 3).astype(element.numpy)


def copy_faults(where: device, element: dtype) -> Iterator[str]:
    """Every comparison rests on copies to and from the host."""
    source = _values(element).T
    expected = source.tolist()
    tensor = ctorch.tensor(source, device=where)
    source[...] = 0
    if tensor.tolist() != expected or tensor.stride() != (2, 1):
        yield "from_host must make a contiguous copy that to_host reads back"


def dlpack_faults(where: device, element: dtype) -> Iterator[str]:
    """Send a strided view through both kinds of capsule, and back to the device."""
    values = _values(element)
    for version in (None, VERSION):
        view = ctorch.tensor(values, device=where).t()[1:]
        capsule = view.__dlpack__(max_version=version)
        header = Capsule(capsule)
        if version is None and not header.is_legacy:
            yield "to_dlpack must give a legacy capsule when max_version is None"
        if (header.dtype, header.strides) != (element, view.stride()):
            yield f"to_dlpack gave {header.dtype.name} with strides {header.strides}, not (1, 3)"
        shared = ctorch.from_dlpack(capsule, device=where, copy=False)
        if shared.tolist() != values.T[1:].tolist():
            yield f"from_dlpack gave {shared.tolist()} for {values.T[1:].tolist()}"
        view.fill_(1)
        if shared.tolist() != [[1, 1]] * 2:
            yield "to_dlpack and from_dlpack must share memory, but a write did not show"
            return
        del view, capsule, header
        # If the memory was freed with the view, one of these is likely to get it.
        others = [ctorch.zeros(2, 3, dtype=element, device=where) for _ in range(4)]
        if shared.tolist() != [[1, 1]] * 2:
            yield "shared memory must outlive the tensor that exported it"
        del others


def stream_faults(where: device, element: dtype) -> Iterator[str]:
    """Compute on one stream, and read the result on another that waits for it."""
    backend = registry.backend_for(where.type)
    streams = backend.streams
    assert streams is not None
    total = ctorch.zeros(1 << 16, dtype=element, device=where)
    where = total.device
    before = streams.current(where)
    producer, consumer = streams.create(where, 0), streams.create(where, 0)
    backend.synchronize(where)
    try:
        producer.make_current()
        if streams.current(where).address != producer.address:
            yield "current must return the stream that make_current chose"
        with ThreadPoolExecutor(1) as thread:
            if thread.submit(streams.current, where).result().address == producer.address:
                yield "make_current must change only its own thread's stream"
        start = producer.mark(timing=True)
        for _ in range(16):
            total.add_(1)
        end = producer.mark(timing=True)
        consumer.make_current()
        consumer.wait_for(end)
        consumer.keep(total._handle)
        if set((total * 2).tolist()) != {32}:
            yield "wait_for must hold a stream's work back until the event is done"
        end.synchronize()
        if not (start.is_done() and end.is_done() and producer.is_done()):
            yield "is_done must be true of a stream and its events once its last event has ended"
        if not start.milliseconds_until(end) >= 0:
            yield "milliseconds_until must not be negative for a later event"
    finally:
        before.make_current()
        backend.synchronize(where)
