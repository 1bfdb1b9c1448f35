"""The events that are open in one thread, and the time that each of them has taken."""

from __future__ import annotations

import itertools
import threading
from bisect import bisect
from dataclasses import replace
from time import perf_counter_ns
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ctorch.frontend.autograd.graph import Node, next_order
from ctorch.nn.modules.module import Module
from ctorch.profiler._event import FunctionEvent, Interval, Kind

_MOST_REMEMBERED_CALLS = 1 << 18

next_id = itertools.count().__next__


def now() -> float:
    return perf_counter_ns() / 1e3


class _Open(NamedTuple):
    event: FunctionEvent
    owner: object  # what `end` is given to close it
    clock: float


class Timeline(threading.local):
    """Time goes to the innermost open event, so events need not end in order.

    The clock stands still from `pause` to `resume`, while the profiler does its own work.
    """

    def __init__(self) -> None:
        self._open: list[_Open] = []
        self._clock = self._resumed = 0.0
        self._paths: WeakKeyDictionary[Module, str] = WeakKeyDictionary()
        # When the running module changed, on the count that numbers graph nodes, and to which.
        self._changes: list[int] = []
        self._modules = [""]

    @property
    def current(self) -> FunctionEvent | None:
        """The innermost open event."""
        return self._open[-1].event if self._open else None

    def pause(self) -> None:
        self.advance(now() - self._resumed)

    def advance(self, microseconds: float) -> None:
        if self._open:
            self._clock += microseconds
            self._open[-1].event.self_cpu_time_total += microseconds

    def resume(self) -> None:
        self._resumed = now()

    def begin(
        self, owner: object, kind: Kind, name: str, module: str | None = None
    ) -> FunctionEvent:
        """Open an event. Without a `module`, it belongs to that of the event around it."""
        event = FunctionEvent(name, count=1, kind=kind, id=next_id(), is_backward=kind == "node")
        if (outer := self.current) is not None:
            event.parent_id, event.module = outer.id, outer.module
            event.is_backward |= outer.is_backward
        if module is not None:
            event.module = module
        event.thread, event.time_range = threading.get_native_id(), Interval(now(), 0.0)
        self._open.append(_Open(event, owner, self._clock))
        if kind == "module":
            self._note_running_module()
        return event

    def end(self, owner: object) -> FunctionEvent | None:
        """Close and return the innermost event of `owner`, if it has one."""
        for position in reversed(range(len(self._open))):
            if self._open[position].owner is owner:
                event, _, clock = self._open.pop(position)
                if event.kind == "module":
                    self._note_running_module()
                return self._closed(event, clock)
        return None

    def unfinished(self) -> list[FunctionEvent]:
        """Copies of the open events, as if they ended now, the innermost first."""
        return [self._closed(replace(event), clock) for event, _, clock in reversed(self._open)]

    def drop_open_events(self) -> None:
        self._open.clear()
        self._note_running_module()

    def _closed(self, event: FunctionEvent, clock: float) -> FunctionEvent:
        event.time_range = Interval(event.time_range.start, now())
        event.cpu_time_total = self._clock - clock
        return event

    def path_of(self, module: Module) -> str:
        """A path such as "Net.encoder.0", which starts at the outermost module that was called."""
        if module not in self._paths:
            root = name = type(module).__name__
            if (outer := self.current) is not None and outer.module:
                return f"{outer.module}.{name}"  # it was made on the spot, or is kept in a list
            taken, numbers = set(self._paths.values()), itertools.count(2)
            while root in taken:
                root = f"{name}#{next(numbers)}"
            self._paths.update({each: path for path, each in module.named_modules(prefix=root)})
        return self._paths[module]

    def forget_paths(self) -> None:
        self._paths.clear()

    def module_behind(self, node: Node) -> str:
        """The path of the module that was running when `node` was recorded."""
        return self._modules[bisect(self._changes, -node.order)]

    def _note_running_module(self) -> None:
        if len(self._changes) >= _MOST_REMEMBERED_CALLS:
            del self._changes[: _MOST_REMEMBERED_CALLS // 2]
            del self._modules[1 : 1 + _MOST_REMEMBERED_CALLS // 2]
        self._changes.append(-next_order())
        self._modules.append(self._open[-1].event.module if self._open else "")


timeline = Timeline()
