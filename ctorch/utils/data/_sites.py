"""The lines that open passes, and how they lie in the program's loops.

A training loop and a look at some batches call a loader in the same way. Only their lines differ.
"""

from __future__ import annotations

import ast
import functools
import gc
import itertools
import linecache
import os
import sysconfig
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

_PACKAGE = str(Path(__file__).parents[2])
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), _PACKAGE)
)
_MOST_WRAPPERS = 4  # such as `enumerate`, between an `itertools.cycle` and a loader's iterator

_Loop = ast.For | ast.AsyncFor | ast.While


class _Place(NamedTuple):
    frame: int  # its id, since the frame itself would keep its variables alive
    code: CodeType
    line: int


class Site:
    """The stack of calls from `frame` outward. `name` stands for it in a saved state."""

    __slots__ = ("name", "mentions_cycle", "_places")

    def __init__(self, frame: FrameType) -> None:
        frames = list(_outward(frame))
        self._places = [_Place(id(each), each.f_code, each.f_lineno or 0) for each in frames]
        self.name, self.mentions_cycle = 0, False
        # A library, such as a progress bar, opens passes for many lines of its user.
        for each in frames:
            code = each.f_code
            self.name = zlib.crc32(_spelled(code, code.co_filename, each.f_lineno or 0), self.name)
            self.mentions_cycle |= "cycle" in code.co_names or any(
                each.f_globals.get(name) is itertools.cycle for name in code.co_names
            )
            if not code.co_filename.startswith(_LIBRARIES):
                break

    def takes_one_batch(self) -> bool:
        """Whether the line gives its iterator straight to `next`."""
        _, code, line = self._places[0]
        return "next(iter(" in linecache.getline(code.co_filename, line)

    def shares_a_loop_with(self, other: Site, outside: Site) -> bool:
        """Whether a loop encloses this site and `other`, but not `outside`."""
        common = set(self._loops()).intersection(other._loops())
        return bool(common.difference(outside._loops()))

    def is_run_again_after(self, other: Site) -> bool:
        """Whether this is an assignment that every round of the loop closest to `other` makes."""
        frame, code, line = self._places[0]
        if not any(each[:2] == (frame, code) for each in other._places):
            return False
        owner, loop = next(other._loops(), (None, None))
        return (
            loop is not None
            and owner == frame
            and any(isinstance(each, ast.Assign) and _spans(each, line) for each in loop.body)
        )

    def _loops(self) -> Iterator[tuple[int, _Loop]]:
        """Each loop that is running, with its frame, from the innermost outward."""
        for frame, code, line in self._places:
            if not code.co_filename.startswith(_LIBRARIES):
                for loop in _loops_in("".join(linecache.getlines(code.co_filename))):
                    if _spans(loop, line) and loop.lineno >= code.co_firstlineno:
                        yield frame, loop


def cycle_over(iterator: object) -> int | None:
    """The id of the `itertools.cycle` that is reading `iterator`, if one is."""
    for cycle in _cycles():
        held: list[object] = [cycle]
        for _ in range(_MOST_WRAPPERS):
            referents = gc.get_referents(*held)
            held = [each for each in referents if hasattr(type(each), "__next__")]
            if any(each is iterator for each in held):
                return id(cycle)
    return None


def is_cycling(identity: int | None) -> bool:
    """Whether what `cycle_over` found still exists. It takes no weak reference."""
    return identity is not None and identity in map(id, _cycles())


def _cycles() -> list[object]:
    return [each for each in gc.get_objects() if type(each) is itertools.cycle]


def _outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


@functools.lru_cache(256)
def _spelled(code: CodeType, file: str, line: int) -> bytes:
    """A line by its function, text and number of earlier twins, which other edits leave alone."""
    *earlier, text = (
        linecache.getline(file, each).strip()
        for each in range(min(code.co_firstlineno, line), line + 1)
    )
    return f"{code.co_name} {text} {earlier.count(text)}".encode(errors="replace")


@functools.lru_cache(16)
def _loops_in(source: str) -> list[_Loop]:
    """The loops of a file, each before those around it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # compiling it has given them
            tree = ast.parse(source)
    except SyntaxError:  # it has been edited since
        return []
    return [each for each in ast.walk(tree) if isinstance(each, _Loop)][::-1]


def _spans(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or statement.lineno)
