"""Finding the whole numbers that a model's own code mentions, as sizes worth trying."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

# Code that only hands its numbers on, as to `view`, cannot single out a size with them.
_TESTS = {"COMPARE_OP", "CONTAINS_OP"}
_TABLES, _LONGEST_TABLE = (tuple, list, set, frozenset, dict), 64
_LARGE = 1 << 20  # from here on, a number may be a slice's bound that no other probe reaches


@contextmanager
def noting_thresholds() -> Iterator[set[int]]:
    """Gives a set that, after the block, holds the numbers that its code may compare sizes with."""
    mentioned: dict[CodeType, set[int]] = {}

    def note(frame: FrameType, event: str, argument: Any) -> None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if not (package in sys.stdlib_module_names or package.startswith(("ctorch", "numpy"))):
            mentioned.setdefault(frame.f_code, set()).update(_numbers_in_reach(frame))

    thresholds: set[int] = set()
    tracing = sys.gettrace()
    sys.settrace(note)
    try:
        yield thresholds
    finally:
        sys.settrace(tracing)
    for code, numbers in mentioned.items():
        if numbers:
            tests = any(x.opname in _TESTS or x.argrepr == "%" for x in dis.get_instructions(code))
            thresholds.update(each for each in numbers if tests or each >= _LARGE)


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
