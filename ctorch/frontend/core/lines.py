"""Where in the user's code the running thread is."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_LIBRARY = str(Path(__file__).parents[2] / "_")[:-1]  # with the separator at its end


class Line(NamedTuple):
    """A line of source code."""

    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"


def users_frames() -> Iterator[FrameType]:
    """This thread's frames outside ctorch, innermost first. The outermost always counts."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        file = frame.f_code.co_filename
        if not (file.startswith(_LIBRARY) or file.endswith("contextlib.py")):
            yield frame
        frame = frame.f_back
    yield frame


def users_line() -> Line:
    """The innermost line outside ctorch that this thread is running."""
    frame = next(users_frames())
    return Line(frame.f_code.co_filename, frame.f_lineno)
