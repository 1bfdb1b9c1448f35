"""`ctorch.profile`, which keeps only totals and prints them."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, Self, TextIO

from ctorch.profiler._by_module import ModuleTimes, ModuleTotals
from ctorch.profiler._device_time import DeviceClock
from ctorch.profiler._event import FunctionEvent
from ctorch.profiler._recorder import Recorder


class Row(NamedTuple):
    """One line of the table that a profile prints."""

    op: str
    kernel: str
    calls: int
    seconds: float


class profile:
    """Time each op that this thread runs inside the block, and print a table when it ends.

    The parts of a decomposition, and those of a compiled plan, have rows of their own. The device
    is waited for after every op, so the block runs slower. The table has the `limit` slowest rows,
    and goes to `file` (by default stdout) unless `quiet`. `ctorch.profiler` keeps every event.
    """

    def __init__(self, *, limit: int = 20, file: TextIO | None = None, quiet: bool = False) -> None:
        self._limit, self._file, self._quiet = limit, file, quiet
        self._totals: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0.0])
        self._modules, self._clock = ModuleTotals(), DeviceClock()
        self._recorder = Recorder(self._take, marks=True, waits=True)

    def __enter__(self) -> Self:
        self._recorder.start()
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        self._recorder.stop()
        if kind is None and not self._quiet:
            print(self, file=self._file)

    @property
    def rows(self) -> list[Row]:
        """The `op`, `kernel`, `calls` and `seconds` of all that ran, slowest first."""
        rows = [Row(*key, int(calls), seconds) for key, (calls, seconds) in self._totals.items()]
        return sorted(rows, key=lambda row: -row.seconds)

    def module_averages(self) -> ModuleTimes:
        """The time of each module that ran, forward and backward, slowest first."""
        return self._modules.rows()

    def __str__(self) -> str:
        rows = self.rows
        total, shown = sum(row.seconds for row in rows), rows[: self._limit]
        if hidden := rows[self._limit :]:
            calls, seconds = sum(row.calls for row in hidden), sum(row.seconds for row in hidden)
            shown.append(Row(f"{len(hidden)} more", "", calls, seconds))
        shown.append(Row("total", "", sum(row.calls for row in rows), total))
        lines = [f"{'ms':>10} {'share':>6} {'calls':>7}  {'kernel':14} op"]
        for op, kernel, calls, seconds in shown:
            share = seconds / total if total else 0
            lines.append(f"{seconds * 1e3:10.3f} {share:6.1%} {calls:7}  {kernel:14} {op}")
        return "\n".join(lines)

    def _take(self, event: FunctionEvent) -> None:
        self._clock.read(event)
        self._modules.add(event)
        if event.kind == "op":
            total = self._totals[event.key, event.kernel]
            total[0] += 1
            total[1] += event.own_time / 1e6
