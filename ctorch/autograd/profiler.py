"""PyTorch's older way into the profiler."""

from __future__ import annotations

from typing import Any

from ctorch.profiler import profiler as _profiler
from ctorch.profiler._event import FunctionEvent, FunctionEventAvg
from ctorch.profiler._event_list import EventList
from ctorch.profiler._recorder import record_function

__all__ = ["EventList", "FunctionEvent", "FunctionEventAvg", "profile", "record_function"]


class profile(_profiler.profile):
    """`ctorch.profiler.profile` without a schedule. It does nothing unless `enabled`.

    `use_cuda`, or a device type as `use_device`, has devices timed too. The host always is.
    """

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
        use_kineto: bool = False,
        use_cpu: bool = True,
        acc_events: bool = False,
    ) -> None:
        super().__init__(
            activities=None if use_cuda or use_device else [_profiler.ProfilerActivity.CPU],
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            acc_events=acc_events,
        )
        self.enabled = enabled

    def __enter__(self) -> Any:
        return super().__enter__() if self.enabled else None

    @property
    def function_events(self) -> EventList:
        """The events, in the order that they began."""
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        """The host's microseconds in all the events."""
        return self.events().self_cpu_time_total

    def table(self, *args: Any, **kwargs: Any) -> str:
        """A row for each event. The arguments are those of `EventList.table`."""
        return self.events().table(*args, **kwargs)

    def total_average(self) -> FunctionEventAvg:
        """The sum of all the events."""
        return self.events().total_average()

    def __str__(self) -> str:
        return str(self.events())
