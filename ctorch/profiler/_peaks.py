"""Following the memory of tensors through a block."""

from __future__ import annotations

from collections import Counter
from typing import ClassVar, Self

from ctorch.dispatch import bool_, registry
from ctorch.dispatch import device as Device
from ctorch.dispatch.devices import DeviceLike
from ctorch.profiler._blocks import ledger
from ctorch.profiler._event import FunctionEvent
from ctorch.profiler._recorder import Recorder


class track_memory:
    """Note the module and the line that make each tensor in the block, and the peak of their bytes.

    `memory_report` shows those places, also after the block. Only this thread's ops are seen.
    """

    latest: ClassVar[track_memory | None] = None

    def __init__(self) -> None:
        self._recorder = Recorder(self._take, memory=True)
        self._peaks: Counter[str] = Counter()
        self.is_running = False

    def __enter__(self) -> Self:
        self._recorder.start()
        self._peaks, self.is_running = ledger.allocated.copy(), True
        track_memory.latest = self
        return self

    def __exit__(self, *exception: object) -> None:
        self._recorder.stop()
        self._catch_up()
        self.is_running = False

    def peak(self, device: DeviceLike = "cpu") -> int:
        """The most bytes that all the tensors on `device` took at once during the block."""
        if self.is_running:
            self._catch_up()
        return self._peaks[str(registry.key_for(Device(device), bool_).device)]

    def reset_peak(self) -> None:
        """Start the peaks again from the present use."""
        self._peaks.clear()
        self._catch_up()

    def _catch_up(self) -> None:
        """Count the tensors that no op has made or read, such as those of `ctorch.tensor`."""
        ledger.add_live_blocks()
        self._peaks |= ledger.allocated

    def _take(self, event: FunctionEvent) -> None:
        if event.allocated is not None:
            self._peaks[event.device] = max(self._peaks[event.device], event.allocated)
