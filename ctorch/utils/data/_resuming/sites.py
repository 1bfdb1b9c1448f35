"""Where a script makes, reads or saves a loader's pass, by names that hold in its next run."""

from __future__ import annotations

import inspect
import itertools
import sys
import traceback
from collections.abc import Sequence
from functools import cached_property
from types import CodeType, FrameType

from ctorch.utils.data._resuming.control_flow import control_flow

_Call = tuple[CodeType, int]  # a function, and the offset that it has come to


class Site:
    """The calls that are under way, innermost first, but for `skip` of the caller's own.

    The calls and loops that were already under way at `origin`, where the loader was made, are no
    part of its script. They belong to a notebook, a test runner or a sweep over settings.
    """

    def __init__(self, origin: Site | None = None, skip: int = 0) -> None:
        frame: FrameType | None = sys._getframe(1 + skip)
        self._origin = origin
        self._calls: list[_Call] = []
        while frame is not None:
            self._calls.append((frame.f_code, frame.f_lasti))
            frame = frame.f_back

    def is_same_as(self, other: Site) -> bool:
        """Whether the same calls are under way in both."""
        return len(self._calls) == len(other._calls) and all(
            map(_is_same_call, self._calls, other._calls)
        )

    @cached_property
    def lines(self) -> list[str]:
        """The names of the calls' lines, innermost first."""
        return [control_flow(code).line(offset) for code, offset in self._own_calls]

    @cached_property
    def loops(self) -> list[str]:
        """The names of the loops that are under way, innermost first."""
        loops = _loops_of(self._own_calls)
        if self._origin is None:
            return loops
        older = _loops_of(self._origin._calls_within(self)[-1:])
        return [each for each in loops if each not in older]

    @cached_property
    def is_call_of_next(self) -> bool:
        """Whether the innermost call is one of `next`."""
        code, offset = self._calls[0]
        return "next" in code.co_names and control_flow(code).calls_next(offset)

    @property
    def is_in_generator(self) -> bool:
        """Whether the innermost call is in a generator."""
        return bool(self._calls[0][0].co_flags & inspect.CO_GENERATOR)

    @property
    def is_in_a_wrapper(self) -> bool:
        """Whether it is in a generator that comes to it once, when the generator is first read."""
        return self.is_in_generator and not _loops_of(self._calls[:1])

    def loop_shared_with(self, other: Site) -> str | None:
        """The innermost loop that holds both sites."""
        return next((each for each in self.loops if each in other.loops), None)

    def always_precedes(self, later: Site) -> bool:
        """Whether the script passes this site again each time that it comes round to `later`."""
        *called, (code, offset) = calls = self._calls_within(later)
        later_code, later_offset = later._calls_within(self)[-1]
        return (
            code is later_code
            # Such an iterator as `itertools.chain` comes here only in some of its reads.
            and not any(control_flow(code).reads(offset) for code, offset in calls)
            and control_flow(code).always_passes(offset, later_offset)
            and all(control_flow(code).always_passes(offset, None) for code, offset in called)
        )

    def always_follows(self, earlier: Site) -> bool:
        """Whether each round of the loop that holds both sites comes to this one."""
        (code, offset), (earlier_code, start) = self._parting_from(earlier)
        return code is earlier_code and control_flow(code).is_in_each_round(offset, start)

    def reads_what_is_renewed(self, later: Site) -> bool:
        """Whether all the variables on this site's line are set anew in each round to `later`."""
        (code, offset), (later_code, end) = self._parting_from(later)
        return code is later_code and control_flow(code).renews_variables(offset, end)

    def round(self, loop: str) -> object:
        """The present value of the variable of `loop`, one of this site's, if its function runs.

        Before Python 3.13, asking keeps that function's present variables alive until it returns.
        """
        running = {frame.f_code: frame for frame, _ in traceback.walk_stack(sys._getframe())}
        for code, offset in self._own_calls:
            if code in running and (name := control_flow(code).counter(offset, loop)):
                return running[code].f_locals.get(name)
        return None

    @property
    def _own_calls(self) -> list[_Call]:
        return self._calls if self._origin is None else self._calls_within(self._origin)

    def _parting_from(self, other: Site) -> tuple[_Call, _Call]:
        """This site's call and the `other`'s where they part ways."""
        return self._calls_within(other)[-1], other._calls_within(self)[-1]

    def _calls_within(self, other: Site) -> list[_Call]:
        """The calls up to the first in which this site and `other` part ways."""
        pairs = zip(reversed(self._calls[1:]), reversed(other._calls[1:]), strict=False)
        same = itertools.takewhile(lambda pair: _is_same_call(*pair), pairs)
        return self._calls[: len(self._calls) - sum(1 for _ in same)]


def told_from(lines: Sequence[str], other: Sequence[str]) -> list[str]:
    """As many of a site's `lines` as tell it from the `other`'s, in a function that both are in."""
    functions = {*map(function_of, other)}
    for count, line in enumerate(lines, 1):
        if line not in other and function_of(line) in functions:
            return list(lines[:count])
    return list(lines)


def function_of(name: str) -> str:
    """The function in which the line or loop of this name is."""
    return name.partition(":")[0]


def is_at(lines: Sequence[str], known: Sequence[str]) -> bool:
    """Whether a site's `lines` begin with those that `told_from` gave."""
    return bool(known) and lines[: len(known)] == known


def _loops_of(calls: list[_Call]) -> list[str]:
    return [name for code, offset in calls for name in control_flow(code).loops(offset).values()]


def _is_same_call(one: _Call, other: _Call) -> bool:
    return one[0] is other[0] and one[1] == other[1]
