"""Lists of events: summing them, and printing them as a table."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from ctorch.frontend.core.text import Text, aligned, size_text
from ctorch.profiler._event import INCLUSIVE, FunctionEvent, FunctionEventAvg
from ctorch.profiler._trace import write_trace

_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0}
_SORT_KEYS = (
    *("count", "flops", "cpu_time", "device_time", "cpu_time_total", "self_cpu_time_total"),
    *(name for pair in INCLUSIVE.items() for name in pair),
)


class EventList(list[Any]):
    """Events in the order in which they began, or the sums that `key_averages` makes of them."""

    def __init__(self, events: Iterable[Any] = (), *, has_memory: bool = False) -> None:
        super().__init__(events)
        self._has_memory = has_memory

    @property
    def self_cpu_time_total(self) -> float:
        """The host's microseconds in all these events."""
        return sum(each.self_cpu_time_total for each in self)

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        *,
        group_by_module: bool = False,
    ) -> EventList:
        """Sum the events that have the same name.

        The arguments keep apart those with other input shapes, other innermost `group_by_stack_n`
        frames, or other modules. Ops have no overloads, so `group_by_overload_name` splits nothing.
        """
        sums: dict[Any, FunctionEventAvg] = {}
        for event in self:
            name = "ProfilerStep*" if event.key.startswith("ProfilerStep#") else event.key
            shapes = event.input_shapes if group_by_input_shapes else ()
            module, stack = event.module * group_by_module, event.stack[:group_by_stack_n]
            group = name, str(shapes), module, *stack
            if group not in sums:
                sums[group] = FunctionEventAvg(name, "", module, shapes, stack)
            sums[group].add(event)
        return EventList(sums.values(), has_memory=self._has_memory)

    def total_average(self) -> FunctionEventAvg:
        """The sum of all these events."""
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """A row for each event, with the largest `sort_by` first, under the line `header`.

        `sort_by` names a figure, such as "self_cpu_time_total". A negative `row_limit` shows every
        row. `time_unit` is "s", "ms" or "us"; by default each time gets the unit that suits it.
        """
        if time_unit is not None and time_unit not in _UNITS:
            raise ValueError(f"table: time_unit must be one of {list(_UNITS)}, got {time_unit!r}")
        events = sorted(self, key=_figure(sort_by), reverse=True) if sort_by else list(self)
        if not events:
            return Text()
        if top_level_events_only:
            events = [each for each in events if getattr(each, "cpu_parent", None) is None]
        events = events[:row_limit] if row_limit >= 0 else events

        columns: dict[str, Callable[[Any], str]] = {
            "Name": lambda each: _cut(each.key, max_name_column_width)
        }
        totals = []
        for title, place in (("CPU", "cpu"), ("CUDA", "device")):
            total = sum(getattr(each, f"self_{place}_time_total") for each in self)
            if total or place == "cpu":
                columns |= _time_columns(title, place, total, time_unit)
                totals.append(f"Self {title} time total: {time_text(total, time_unit)}")
        for title, name in (("CPU Mem", "cpu_memory_usage"), ("CUDA Mem", "device_memory_usage")):
            if self._has_memory and (title == "CPU Mem" or any(map(attrgetter(name), self))):
                columns[title] = _column(name, size_text)
                columns[f"Self {title}"] = _column(INCLUSIVE[name], size_text)
        columns["# of Calls"] = _column("count", str)
        if any(each.flops for each in self):
            columns["Total FLOPs"] = _column("flops", lambda flops: f"{flops:,}" * bool(flops))
        numbers = range(1, len(columns))
        for title, name, show in (
            ("Kernel", "kernel", str),
            ("Module", "module", str),
            ("Input Shapes", "input_shapes", lambda each: _cut(str(each), max_shapes_column_width)),
            ("Source Location", "stack", lambda each: _source(each, max_src_column_width)),
        ):
            if any(map(attrgetter(name), self)):
                columns[title] = _column(name, show, blank=True)

        rows = [list(columns), *([show(each) for show in columns.values()] for each in events)]
        titles, *lines = aligned(rows, numbers)
        rule = "-" * max(map(len, [titles, *lines]))
        return Text("\n".join([*filter(None, [header]), titles, rule, *lines, rule, *totals]))

    def __str__(self) -> str:
        return str(self.table())

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write these events to `path` as a trace for Perfetto."""
        if not all(isinstance(each, FunctionEvent) for each in self):
            raise TypeError("export_chrome_trace: averages have no start; export the profile")
        write_trace(path, self, {})

    def export_stacks(self, path: str | os.PathLike[str], metric: str) -> None:
        """Write each stack with its `metric` on a line, as the tools for flame graphs read them."""
        figure, totals = _figure(metric), Counter[str]()
        for event in self:
            if event.stack:
                frames = (each.replace(";", "_").replace(" ", "_") for each in event.stack[::-1])
                totals[";".join([*frames, event.key.replace(" ", "_")])] += figure(event)
        lines = (f"{stack} {round(total)}\n" for stack, total in totals.items())
        Path(path).write_text("".join(lines), encoding="utf-8")


def linked(recorded: Iterable[FunctionEvent]) -> list[FunctionEvent]:
    """Copies of the events in order, with their parents, children and inclusive figures.

    A profile's `events` leaves module calls out, so their children and their own figures go to
    the event around them.
    """
    events = {each.id: replace(each) for each in sorted(recorded, key=attrgetter("id"))}
    for event in reversed(events.values()):
        parent = events.get(event.parent_id or -1)
        for inclusive, own in INCLUSIVE.items():
            setattr(event, inclusive, getattr(event, inclusive) + getattr(event, own))
            if parent is not None:
                setattr(parent, inclusive, getattr(parent, inclusive) + getattr(event, inclusive))
    children: dict[int, list[FunctionEvent]] = {}
    for event in events.values():
        parent = events.get(event.parent_id or -1)
        if parent is not None and parent.kind == "module":
            parent = parent.cpu_parent
        event.cpu_parent, event.cpu_children = parent, children.setdefault(event.id, [])
        if parent is not None and event.kind != "module":
            children[parent.id].append(event)
        elif parent is not None:
            for own in ("self_cpu_time_total", *INCLUSIVE.values()):
                setattr(parent, own, getattr(parent, own) + getattr(event, own))
    return list(events.values())


def time_text(microseconds: float, unit: str | None = None) -> str:
    unit = unit or next((name for name, size in _UNITS.items() if microseconds >= size), "us")
    return f"{microseconds / _UNITS[unit]:.3f}{unit}"


def _figure(name: str) -> Callable[[Any], Any]:
    known = name.replace("cuda", "device").replace("xpu", "device")
    if known not in _SORT_KEYS:
        raise AttributeError(f"an event has no figure {name!r}; use one of {', '.join(_SORT_KEYS)}")
    return attrgetter(known)


def _column(name: str, show: Callable[[Any], str], blank: bool = False) -> Callable[[Any], str]:
    """Shows the attribute `name` of an event. With `blank`, an empty one shows as nothing."""
    return lambda event: show(value) if (value := getattr(event, name)) or not blank else ""


def _time_columns(
    title: str, place: str, total: float, unit: str | None
) -> dict[str, Callable[[Any], str]]:
    def share(time: float) -> str:
        return f"{time / (total or 1):.2%}"

    def text(time: float) -> str:
        return time_text(time, unit)

    return {
        f"Self {title} %": _column(f"self_{place}_time_total", share),
        f"Self {title}": _column(f"self_{place}_time_total", text),
        f"{title} total %": _column(f"{place}_time_total", share),
        f"{title} total": _column(f"{place}_time_total", text),
        f"{title} time avg": _column(f"{place}_time", text),
    }


def _cut(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else f"{text[: max(width - 3, 0)]}..."


def _source(stack: Sequence[str], width: int | None) -> str:
    """The frames, innermost first. A long one loses the start of its path."""
    return " < ".join(_cut(frame[::-1], width)[::-1] for frame in stack)
