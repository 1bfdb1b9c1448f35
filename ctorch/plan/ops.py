"""What a `Graph` can call: each function of `ctorch` and `ctorch.nn.functional`, by its name."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import ctorch
from ctorch.nn import functional


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    members = {**vars(functional), **vars(ctorch)}.items()
    return {name: each for name, each in members if name[0] != "_" and inspect.isfunction(each)}


def _named(name: str) -> Callable[..., Any]:
    if name not in _functions():
        close = difflib.get_close_matches(name, _functions())
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise AttributeError(f"ctorch.plan.ops has no op named {name!r}{hint}")
    return _functions()[name]


def __getattr__(name: str) -> Callable[..., Any]:
    return _named(name)


def __dir__() -> list[str]:
    return sorted(_functions())
