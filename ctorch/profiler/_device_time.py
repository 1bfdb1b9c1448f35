"""Reading the times of ops from the events of a device's stream."""

from __future__ import annotations

from typing import Any

from ctorch.profiler._event import FunctionEvent


class DeviceClock:
    """Places device time on the host's clock, taking each device's first op to start at once."""

    def __init__(self) -> None:
        self._anchors: dict[str, tuple[Any, float]] = {}

    def read(self, event: FunctionEvent) -> None:
        """Wait for the op of `event`, if it has marks, and note when it ran on its device."""
        if event.marks is None:
            return
        (before, after), event.marks = event.marks, None
        after.synchronize()
        anchor, time = self._anchors.setdefault(event.device, (before, event.time_range.start))
        event.device_start = time + anchor.milliseconds_until(before) * 1e3
        event.self_device_time_total = before.milliseconds_until(after) * 1e3
