"""What the generated kernels of one device share."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ctorch.dispatch.contract import HostArray
from ctorch.dispatch.dtypes import int32
from ctorch.dispatch.source.dialect import Dialect, header
from ctorch.dispatch.source.memory import Block, Layout, Pool, SourceArray
from ctorch.dispatch.source.queue import Queue
from ctorch.dispatch.source.scalars import operations_of

if TYPE_CHECKING:
    from ctorch.dispatch.source.backend import SourceBackend

PLANS_KEPT = 4096  # by each cache of launches, which are planned once for a layout
FAULT = Layout((), int32, ())


class Runtime:
    """A device's dialect, queue and pool, and the flag with which its kernels report bad values."""

    def __init__(self, driver: SourceBackend, name: str, dialect: Dialect, compiler: str) -> None:
        self.dialect = dialect
        self.target = operations_of(dialect)
        self.queue = Queue(driver, name, header(dialect), compiler)
        self.pool = Pool(self.queue, np.iinfo(dialect.index_dtype.numpy).max - dialect.run_length)
        self.constant = lru_cache(PLANS_KEPT)(self._constant)
        self._clear_flags: list[SourceArray] = []

    def empty(self, layout: Layout) -> SourceArray:
        return SourceArray(self.pool.take(layout.end), layout)

    def download(self, array: SourceArray) -> HostArray:
        """The values of a contiguous array."""
        values = np.empty(array.shape, array.dtype.numpy)
        if values.size:
            with self.queue.lock:
                start = array.offset * array.dtype.itemsize
                self.queue.driver.download(array.buffer, start, values.reshape(-1).view(np.uint8))
        return values

    def take_flag(self) -> SourceArray:
        """A clear flag with the layout `FAULT`, which no other call is using."""
        with self.queue.lock:
            if self._clear_flags:
                return self._clear_flags.pop()
        return SourceArray(self._constant(bytes(FAULT.end)), FAULT)

    def is_raised(self, flag: SourceArray) -> bool:
        """Wait for the kernels that were given `flag`, and tell whether one has set it."""
        if self.download(flag):
            return True
        self._clear_flags.append(flag)
        return False

    def _constant(self, data: bytes) -> Block:
        return self.pool.upload(np.frombuffer(data, np.uint8), is_counted=False)
