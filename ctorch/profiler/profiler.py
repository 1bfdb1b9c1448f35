"""The profile that keeps every event, and the schedule that picks the steps to record."""

from __future__ import annotations

import enum
import json
import os
import platform
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from ctorch.frontend.core import hardware
from ctorch.profiler._by_module import ModuleTimes, ModuleTotals
from ctorch.profiler._device_time import DeviceClock
from ctorch.profiler._event import FunctionEvent
from ctorch.profiler._event_list import EventList, linked
from ctorch.profiler._recorder import Recorder, record_function
from ctorch.profiler._trace import write_trace

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]


class ProfilerActivity(enum.Enum):
    """What to time. Any member but `CPU` turns on the timing of devices that have streams."""

    CPU = 0
    XPU = 1
    CUDA = 2
    MTIA = 3
    HPU = 4
    PrivateUse1 = 5


class ProfilerAction(enum.Enum):
    """What a schedule tells a profile to do during one step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """The activities that this machine can time."""
    return {ProfilerActivity.CPU, *[ProfilerActivity.CUDA][: hardware.device_count("cuda")]}


def kineto_available() -> bool:
    """True. Libraries ask this to learn whether `profile` takes schedules and writes traces."""
    return True


def schedule(
    *,
    wait: int,
    warmup: int,
    active: int,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """Skip `skip_first` steps, then run cycles of `wait`, `warmup` and `active` recorded steps.

    There are `repeat` cycles, or with 0 no end. With `skip_first_wait`, the first does not wait.
    """
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise AssertionError(
            "schedule: active must be at least 1, and nothing negative; got "
            f"{wait=}, {warmup=}, {active=}, {repeat=} and {skip_first=}"
        )
    cycle = [ProfilerAction.NONE, ProfilerAction.WARMUP, *_RECORDING]
    length = wait + warmup + active

    def action_at(step: int) -> ProfilerAction:
        done, position = divmod(step - skip_first + (wait if skip_first_wait else 0), length)
        if step < skip_first or 0 < repeat <= done:
            return ProfilerAction.NONE
        return cycle[sum(position >= start for start in (wait, wait + warmup, length - 1))]

    return action_at


def _default_schedule_fn(step: int) -> ProfilerAction:
    """Record every step. Lightning uses this by its name."""
    return ProfilerAction.RECORD


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each cycle's trace to a new file in the folder `dir_name`.

    The files' names start with `worker_name`, which by default tells the host and the process.
    `use_gzip` compresses them.
    """

    def write(finished: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        worker = worker_name or f"{platform.node()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' * use_gzip}"
        finished.export_chrome_trace(Path(dir_name, name))

    return write


class profile:
    """Record each op, module call and node of a backward pass that this thread runs in the block.

    `activities` says whether devices are timed as well as the host; by default they are. With a
    `schedule`, call `step` after each step of the loop. `on_trace_ready(profile)` is called when a
    cycle or the block ends, and the next cycle drops the events unless `acc_events` is set.

    `record_shapes` notes the shapes of each op's arguments, `profile_memory` the bytes that tensors
    take and give back, `with_stack` the Python stack, and `with_flops` the floating-point
    operations of products. Modules are noted whatever `with_modules` is.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[..., Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
    ) -> None:
        given = list(ProfilerActivity if activities is None else activities)
        if not given or not all(isinstance(each, ProfilerActivity) for each in given):
            raise ValueError(
                f"profile: activities must list members of ProfilerActivity, got {activities!r}"
            )
        self.activities = set(given)
        self.schedule = schedule or _default_schedule_fn
        self.on_trace_ready, self.acc_events = on_trace_ready, acc_events
        self.record_steps = schedule is not None
        self.step_num = 0
        self.current_action = ProfilerAction.NONE
        self._recorded: list[FunctionEvent] = []
        self._linked: list[FunctionEvent] = []
        self._metadata: dict[str, Any] = {}
        self._label: record_function | None = None
        self._clock, self._is_running = DeviceClock(), False
        self._recorder = Recorder(
            self._recorded.append,
            shapes=record_shapes,
            memory=profile_memory,
            stacks=with_stack,
            flops=with_flops,
            marks=self.activities != {ProfilerActivity.CPU},
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin, as entering the block does."""
        if self._is_running:
            raise RuntimeError("profile: it is running already; make another to nest them")
        self._move_to(self.schedule(self.step_num))
        self._is_running = True

    def stop(self) -> None:
        """End, as leaving the block does."""
        self._is_running = False
        self._move_to(ProfilerAction.NONE)

    def step(self) -> None:
        """Note that the next step of the loop begins."""
        self.step_num += 1
        if self._is_running:
            self._move_to(self.schedule(self.step_num))

    def _move_to(self, action: ProfilerAction) -> None:
        if self._label is not None:
            self._label.__exit__()
        earlier, self.current_action = self.current_action, ProfilerAction.NONE
        goes_on = earlier is ProfilerAction.RECORD and action in _RECORDING
        if earlier in _RECORDING and not goes_on:
            self._recorder.stop()
            for event in self._recorded:
                self._clock.read(event)
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)
        if action in _RECORDING and not goes_on:
            self._recorder.start()
            if not self.acc_events:
                self._recorded.clear()
                self._linked = []
        self.current_action = action
        if action in _RECORDING and self.record_steps:
            self._label = record_function(f"ProfilerStep#{self.step_num}").__enter__()

    def _all_events(self) -> list[FunctionEvent]:
        if len(self._linked) != len(self._recorded):
            for event in self._recorded:
                self._clock.read(event)
            self._linked = linked(self._recorded)
        return self._linked

    def events(self) -> EventList:
        """The ops, labelled blocks and nodes of backward passes, in the order that they began."""
        events = (each for each in self._all_events() if each.kind != "module")
        return EventList(events, has_memory=self._recorder.memory)

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        *,
        group_by_module: bool = False,
    ) -> EventList:
        """Sum the events that have the same name. Its `table` method prints the sums.

        The arguments keep apart those with other input shapes, other innermost `group_by_stack_n`
        frames, or other modules. Ops have no overloads, so `group_by_overload_name` splits nothing.
        """
        return self.events().key_averages(
            group_by_input_shape, group_by_stack_n, group_by_module=group_by_module
        )

    def module_averages(self) -> ModuleTimes:
        """The time of each module that ran, forward and backward, slowest first."""
        totals = ModuleTotals()
        for event in self._recorded:
            self._clock.read(event)
            totals.add(event)
        return totals.rows()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a trace that Perfetto opens. It is compressed if `path` ends in ".gz"."""
        write_trace(path, self._all_events(), self._metadata)

    def export_stacks(
        self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        """Write each stack with its `metric` on a line, as the tools for flame graphs read them.

        The profile needs `with_stack=True`.
        """
        if not self._recorder.stacks:
            raise AssertionError("export_stacks: no stacks were recorded; pass with_stack=True")
        self.events().export_stacks(path, metric)

    def add_metadata(self, key: str, value: str) -> None:
        """Store the text `value` under `key` in the trace."""
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        """Store the JSON `value` under `key` in the trace."""
        self._metadata[key] = json.loads(value)

    preset_metadata_json = add_metadata_json
