"""Watching a model's own code for the numbers that it compares, to find sizes worth trying."""

from __future__ import annotations

import dis
import operator
import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from numbers import Real
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

from ctorch.onnx._open_sizes.operands import SIZE_READERS, Scope, tested_operands

# Code that only hands its numbers on, as to `view`, cannot single out a size with them.
_TESTS = {"COMPARE_OP", "CONTAINS_OP"}
_TABLES, _LONGEST_TABLE = (tuple, list, set, frozenset, dict), 64
_LARGE = 1 << 20  # from here on, a number may be a slice's bound that no other probe reaches
_MOST_REPEATS = 256  # of one test, as in a loop over layers

Numbers: TypeAlias = tuple[float, ...]


class Test(NamedTuple):
    """The code compares a number, or a tuple with numbers, with `other`, or looks it up there."""

    key: Numbers
    other: Any

    def targets(self) -> list[Numbers]:
        """The values of `key` at which the outcome may change."""
        other = self.other
        if len(whole := _numbers(other)) == len(self.key) and not isinstance(other, range):
            return [whole]
        if isinstance(other, range):
            other = other.start, other.start + other.step, other.stop
        elif not isinstance(other, dict | set | frozenset | list | tuple):
            return []
        found = {each for each in map(_numbers, other) if len(each) == len(self.key)}
        if isinstance(other, list | tuple) and len(self.key) == 1:  # the key may be a position
            found |= {(at,) for at, (a, b) in enumerate(pairwise(other), 1) if a is not b}
        return sorted(found)


Tests: TypeAlias = dict[Hashable, Test]  # by the place in the code, and the visit to it


@dataclass
class Seen:
    """The tests whose operands could be read, and every number that code with a test mentions."""

    tests: Tests = field(default_factory=dict)
    thresholds: set[int] = field(default_factory=set)


@contextmanager
def watching() -> Iterator[Seen]:
    """Gives a record that is complete after the block."""
    seen, operands_in, readers = Seen(), cache(tested_operands), {*SIZE_READERS.values()}
    mentioned: dict[CodeType, set[int]] = {}
    returned: dict[CodeType, Any] = {}
    visits: Counter[Hashable] = Counter()

    def enter(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code in readers and frame.f_back and frame.f_back.f_trace is step:
            return note_result
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in sys.stdlib_module_names or package.startswith(("ctorch", "numpy")):
            return None
        mentioned.setdefault(frame.f_code, set()).update(_numbers_in_reach(frame))
        frame.f_trace = step  # Python 3.13 reports no opcodes unless this comes first
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return step

    def note_result(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            returned[frame.f_code] = argument if _numbers(argument) else None
        return note_result

    def step(frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        note_result(frame, event, argument)
        if event == "opcode" and (pairs := operands_in(code).get(frame.f_lasti)):
            place = code, frame.f_lasti
            visits[place] += 1
            for at, pair in enumerate(pairs if visits[place] <= _MOST_REPEATS else ()):
                with suppress(Exception):  # the operand is unknown, or the code is about to raise
                    left, right = (operand(Scope(frame, returned)) for operand in pair)
                    for side, test in enumerate(_tests_of(left, right)):
                        if test.key:
                            seen.tests[place, visits[place], at, side] = test
        return step

    tracing = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # or Python 3.12 reports no opcodes
    sys.settrace(enter)
    try:
        yield seen
    finally:
        sys.settrace(tracing)
    for code, numbers in mentioned.items():
        if numbers:
            tests = any(x.opname in _TESTS or x.argrepr == "%" for x in dis.get_instructions(code))
            seen.thresholds.update(each for each in numbers if tests or each >= _LARGE)


def _tests_of(left: Any, right: Any) -> Iterator[Test]:
    """Either operand may be the one that depends on a size, or both may."""
    first, second = _numbers(left), _numbers(right)
    yield from (Test(first, right), Test(second, left))
    if len(first) == len(second):
        yield Test(tuple(map(operator.sub, first, second)), (0,) * len(first))


def _numbers(value: Any) -> Numbers:
    """A number, or those in a short tuple or list."""
    is_row = isinstance(value, tuple | list) and len(value) <= _LONGEST_TABLE
    entries = value if is_row else (value,)
    return tuple(float(x) for x in entries if isinstance(x, Real) and abs(float(x)) < 2**63)


def _numbers_in_reach(frame: FrameType) -> Iterator[int]:
    """Literals, arguments, variables of outer scopes, and the attributes that the code names."""
    names = frame.f_code.co_names
    values: list[Any] = [*frame.f_code.co_consts, *frame.f_locals.values()]
    values += map(frame.f_globals.get, names)
    owners = values
    for _ in range(2):  # as far as `self.config.window`
        fields = [vars(each) for each in owners if type(each).__dictoffset__]
        owners = [each[name] for each in fields for name in names if name in each]
        values = values + owners
    for value in values:
        is_table = type(value) in _TABLES and len(value) <= _LONGEST_TABLE
        for each in value if is_table else (value,):
            if type(each) is int:
                yield abs(each)
