"""Steps that a checkpointed region takes only in its first run, because they change state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

Result = TypeVar("Result")

_current: ContextVar[Callable[[Callable[[], Any]], Any]] = ContextVar(
    "ctorch_once", default=lambda step: step()
)


def once(step: Callable[[], Result]) -> Result:
    """`step()`, or in a later run of a checkpointed region what that gave in the first."""
    result: Result = _current.get()(step)
    return result


class Outcomes:
    """What the calls of `once` gave in the first run of one region."""

    def __init__(self) -> None:
        self._results: list[Any] | None = None

    @contextmanager
    def run(self) -> Iterator[None]:
        """Record the results in the first such block, and give them again in each later one."""
        if self._results is None:
            self._results = []
            token = _current.set(partial(_recorded, self._results, _current.get()))
        else:
            token = _current.set(partial(_repeated, iter(self._results)))
        try:
            yield
        finally:
            _current.reset(token)


def _recorded(results: list[Any], outer: Callable[..., Any], step: Callable[[], Any]) -> Any:
    results.append(outer(step))
    return results[-1]


def _repeated(results: Iterator[Any], step: Callable[[], Any]) -> Any:
    for result in results:
        return result
    return step()  # the run has gone another way, which `checkpoint` will report
