"""The stack of interceptors: functions that see each op on plain tensors, below autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import Interceptor, get_mode, set_mode


@dataclass(frozen=True)
class _Stack:
    """Two interceptors as one: when `inner` proceeds, `outer` gets the op."""

    outer: Interceptor
    inner: Interceptor

    def __call__(
        self, op: Operation, arguments: tuple[Any, ...], proceed: Callable[..., Any]
    ) -> Any:
        def ask_outer(kernels: Sequence[Callable[..., Any]] = ()) -> Any:
            return self.outer(op, arguments, lambda others=(): proceed(others or kernels))

        return self.inner(op, arguments, ask_outer)


def active_interceptors() -> list[Interceptor]:
    """The interceptors in force, from the outermost to the innermost."""
    found, rest = [], get_mode().interceptor
    while isinstance(rest, _Stack):
        found.append(rest.inner)
        rest = rest.outer
    return [] if rest is None else [rest, *reversed(found)]


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Show `interceptor` each op in the block, before the interceptors that are in force."""
    _install([*active_interceptors(), interceptor])
    try:
        yield
    finally:
        # Blocks in generators need not end in order, so this one removes only its own entry.
        stack = active_interceptors()
        places = [place for place, each in enumerate(stack) if each is interceptor]
        _install([each for place, each in enumerate(stack) if place not in places[-1:]])


def _install(stack: list[Interceptor]) -> None:
    set_mode(replace(get_mode(), interceptor=reduce(_Stack, stack) if stack else None))
