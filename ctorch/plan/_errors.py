"""What compiled functions and captures raise and warn of, and where in the user's code."""

from __future__ import annotations

import linecache
import sys
from pathlib import Path
from typing import NamedTuple

_LIBRARY = str(Path(__file__).parents[1] / "_")[:-1]  # with the separator at its end


class CaptureError(RuntimeError):
    """Code that must become one plan does something that a plan cannot, such as reading values."""


class RecompileWarning(UserWarning):
    """A compiled function keeps changing or cannot be compiled, so it gains no speed."""


class Line(NamedTuple):
    """A line of source code."""

    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"


def users_line() -> Line:
    """The innermost line outside ctorch that this thread is running."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        file = frame.f_code.co_filename
        if not (file.startswith(_LIBRARY) or file.endswith("contextlib.py")):
            break
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def refusal(cause: str, advice: str) -> CaptureError:
    """The error for what the user's present line does. `cause` is a clause, `advice` a sentence."""
    line = users_line()
    return CaptureError(f"{cause}, at {line}:\n    {line.text}\n{advice}")
