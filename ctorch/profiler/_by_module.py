"""Time, grouped by the module that took it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter

from ctorch.frontend.core.text import Text, aligned
from ctorch.profiler._event import FunctionEvent
from ctorch.profiler._event_list import time_text


@dataclass
class ModuleTime:
    """The microseconds of one module. `own` is the part of them that is not its children's."""

    module: str
    calls: int = 0
    forward: float = 0.0
    backward: float = 0.0
    own: float = 0.0
    _ops: Counter[tuple[str, str]] = field(default_factory=Counter, repr=False)

    @property
    def slowest_op(self) -> str:
        """The module's own op that took the most time, with the plugin that served it."""
        return "".join(f"{op} ({kernel})" for (op, kernel), _ in self._ops.most_common(1))


class ModuleTimes(list[ModuleTime]):
    """The modules that ran, with the most `own` time first. Print it for a table."""

    def table(self, row_limit: int = 100) -> str:
        """The first `row_limit` rows as text, or all of them if that is negative."""
        total = sum(each.own for each in self) or 1
        rows = [["module", "own %", "own", "forward", "backward", "calls", "slowest op"]]
        for each in self[:row_limit] if row_limit >= 0 else self:
            times = map(time_text, (each.own, each.forward, each.backward))
            share = f"{each.own / total:.1%}"
            rows.append([each.module, share, *times, str(each.calls), each.slowest_op])
        return Text("\n".join(aligned(rows, range(1, 6))))

    def __repr__(self) -> str:
        return str(self.table())


class ModuleTotals:
    """Sums events by their module."""

    def __init__(self) -> None:
        self._own: dict[str, ModuleTime] = {}

    def add(self, event: FunctionEvent) -> None:
        if not event.module:
            return
        if event.module not in self._own:
            self._own[event.module] = ModuleTime(event.module)
        row, time = self._own[event.module], event.own_time
        row.calls += event.kind == "module"
        if event.is_backward:
            row.backward += time
        else:
            row.forward += time
        if event.kind == "op":
            row._ops[event.key, event.kernel] += time  # type: ignore[assignment]

    def rows(self) -> ModuleTimes:
        rows = {
            path: ModuleTime(path, row.calls, own=row.forward + row.backward, _ops=row._ops.copy())
            for path, row in self._own.items()
        }
        for path, row in self._own.items():
            while path:
                outer = rows.setdefault(path, ModuleTime(path))
                outer.forward += row.forward
                outer.backward += row.backward
                path = path.rpartition(".")[0]
        return ModuleTimes(sorted(rows.values(), key=attrgetter("own"), reverse=True))
