"""The profiler, which counts and times each op and names the plugin whose kernel ran it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, TextIO

from ctorch.dispatch import registry
from ctorch.frontend.calling.calls import check
from ctorch.frontend.calling.interceptors import active_interceptors, intercepting
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import capturing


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
    and goes to `file` (by default stdout) unless `quiet`.
    """

    def __init__(self, *, limit: int = 20, file: TextIO | None = None, quiet: bool = False) -> None:
        self._limit, self._file, self._quiet = limit, file, quiet
        self._totals: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0.0])
        self._inner_seconds = 0.0

    def __enter__(self) -> Self:
        if capturing.get() is not None:
            raise RuntimeError(
                "profile: ops do not run while a plan is captured; put the block around the call "
                "of the compiled function"
            )
        self._switch = intercepting(self)
        self._switch.__enter__()
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        self._switch.__exit__(None, None, None)
        if kind is None and not self._quiet:
            print(self, file=self._file)

    @property
    def rows(self) -> list[Row]:
        """The `op`, `kernel`, `calls` and `seconds` of all that ran, slowest first."""
        rows = [Row(*key, int(calls), seconds) for key, (calls, seconds) in self._totals.items()]
        return sorted(rows, key=lambda row: -row.seconds)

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

    def __call__(
        self, op: Operation, arguments: tuple[Any, ...], proceed: Callable[..., Any]
    ) -> Any:
        if active_profiles()[-1] is not self:  # the innermost profile times the op for all
            return proceed()
        entered, outer_seconds = time.perf_counter(), self._inner_seconds
        key = check(op, arguments)[0]
        served = ["decomposition"]

        def noted(name: str, kernel: Callable[..., Any], *handles: Any) -> Any:
            result = kernel(*handles)
            if result is not NotImplemented:
                served.append(name)
            return result

        found = registry.kernels_for(op, key.device.type, key.dtype)
        kernels = [partial(noted, plugin.name, kernel.function) for plugin, kernel in found]
        self._inner_seconds, start = 0.0, time.perf_counter()
        try:
            result = proceed(kernels)
            key.backend.synchronize(key.device)
            count_in_profiles(
                op.name, served[-1], time.perf_counter() - start - self._inner_seconds
            )
            return result
        finally:
            self._inner_seconds = outer_seconds + time.perf_counter() - entered


def active_profiles() -> list[profile]:
    """The profiles that are running, from the outermost to the innermost."""
    return [each for each in active_interceptors() if isinstance(each, profile)]


def count_in_profiles(op: str, kernel: str, seconds: float) -> None:
    """Add one call of `op`, which `kernel` served in `seconds`, to every running profile."""
    for each in active_profiles():
        total = each._totals[op, kernel]
        total[0] += 1
        total[1] += seconds
