"""Whether recording pays. A recording that finds no plan costs several eager calls of small ops.

All of it goes by counts and never by the clock, so that a program rounds alike in every run.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial

from ctorch.plan.deferred._tape import MOST_TAPES, Tape

_FREE_MISSES, _MOST_MISSES, _MOST_DEPARTURES = 3, 7, 16
_LAST_STRETCH = 16  # the later stretches of a call count as this one
_FEWEST_OPS_IN_A_LOOP = 8
_SPENT_PER_DOUBLING, _MOST_DOUBLINGS = 8, 6
_FEW_SHAPES = 8
_LONGEST_GAP, _SHORTEST_GAP, _STREAK_PER_PATIENCE = 16, 4, 8  # gaps are counted in calls
# An op that reads and writes fewer bytes costs more to record than a plan saves.
_SMALLEST_GAINFUL_OP = 256 << 10
# Compiling an op takes about a quarter as long as running ops on this many bytes.
_REPAYING_BYTES, _FEWEST_VISITS = 32 << 20, 4


@dataclass
class _Luck:
    misses: float = 0
    pause: int = 0  # how many more calls go unrecorded
    is_new: bool = True
    departures: deque[int] = field(default_factory=partial(deque, maxlen=_MOST_DEPARTURES))


class History:
    """How the calls with one set of argument shapes have gone, stretch by stretch."""

    def __init__(self, histories: Histories) -> None:
        self._histories = histories
        self._luck: defaultdict[int, _Luck] = defaultdict(_Luck)

    @cached_property
    def of_backward(self) -> History:
        """That of the backward passes which follow these calls."""
        return History(self._histories)

    def should_record(self, stretch: int) -> bool:
        luck = self._luck[min(stretch, _LAST_STRETCH)]
        if luck.pause:
            luck.pause -= 1
            return False
        return True

    def should_follow(self, stretch: int, departure: Hashable) -> bool:
        """Whether to go on recording where a size differs from before: only if it has come back."""
        luck = self._luck[min(stretch, _LAST_STRETCH)]
        if luck.is_new:
            return True
        if hash(departure) in luck.departures:
            luck.misses = min(luck.misses, _FREE_MISSES - 2)
            return True
        luck.departures.append(hash(departure))
        return False

    def should_compile(self, stretch: int, tape: Tape) -> bool:
        """Whether `tape` has come back often enough."""
        is_unlucky = self._luck[min(stretch, _LAST_STRETCH)].misses >= _FREE_MISSES
        return tape.runs >= (self._histories.patience if is_unlucky else 2)

    def note(self, stretch: int, planned: int, interpreted: int) -> None:
        """Take in how many ops of a stretch ran in plans, and how many one by one."""
        luck = self._luck[min(stretch, _LAST_STRETCH)]
        luck.is_new = False
        is_too_short = stretch >= _LAST_STRETCH and planned < _FEWEST_OPS_IN_A_LOOP
        if interpreted > planned or is_too_short:
            luck.misses = min(luck.misses + 1, _MOST_MISSES)
            if luck.misses >= _FREE_MISSES:
                luck.pause = 2 ** int(luck.misses + 1 - _FREE_MISSES)
        else:
            luck.misses = max(luck.misses - 0.25, 0)


class _Visits:
    """The calls with one set of argument shapes. They have a `history` once they are recorded."""

    history: History | None = None
    count = 0
    latest = -_LONGEST_GAP  # the number of the last one, among all the function's calls
    streak = 0  # grows with each quick return, the more for the quicker


class Histories:
    """A function's most recent argument shapes. They are only a hint of which ops will follow.

    While there are few, any that comes back is recorded. Among many, it must be frequent for now,
    or have come back often enough to repay a compile.
    """

    def __init__(self) -> None:
        self.compiles = 0
        self.sample: Tape | None = None  # a recent one, which tells how large the ops are
        self._calls = 0
        self._forgotten = 0  # shapes that were recorded, and then did not come back in time
        self._recent: OrderedDict[Hashable, _Visits] = OrderedDict()

    @property
    def patience(self) -> int:
        """How often something must be seen to get a plan. It grows with the work spent so far."""
        return 2 << min((self.compiles + self._forgotten) // _SPENT_PER_DOUBLING, _MOST_DOUBLINGS)

    def of(self, shapes: Hashable) -> History | None:
        """The history of a call that should be recorded; None for one that should run eagerly."""
        recent = self._recent
        recent[shapes] = visits = recent.pop(shapes, None) or _Visits()
        self._calls = now = self._calls + 1
        gap, visits.latest = now - visits.latest, now
        visits.count += 1
        if gap > _LONGEST_GAP:
            visits.streak = 0
        else:
            visits.streak += _LONGEST_GAP // max(gap, _SHORTEST_GAP)
        if visits.count > 1:
            if visits.history is None and self._is_due(visits):
                visits.history = History(self)
        elif now == 1:
            visits.history = History(self)
        elif len(recent) > MOST_TAPES:
            self._forgotten += recent.popitem(last=False)[1].history is not None
        elif len(recent) == _FEW_SHAPES + 1:  # the earlier ones must now meet the same bar
            for each in recent.values():
                each.history = None
        return visits.history

    def _is_due(self, visits: _Visits) -> bool:
        if len(self._recent) <= _FEW_SHAPES:
            return visits.count >= self.patience
        if visits.streak and visits.streak >= _STREAK_PER_PATIENCE * self.patience:
            return True
        size = self.sample.bytes_per_op if self.sample else 0
        if size < _SMALLEST_GAINFUL_OP:
            return False
        return visits.count >= max(_REPAYING_BYTES // size, _FEWEST_VISITS) + self._forgotten
