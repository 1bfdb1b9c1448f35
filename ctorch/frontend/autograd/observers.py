"""Functions that see each node as it is recorded or run, in one thread or asyncio task."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias

from ctorch.frontend.autograd.graph import Node

# It is called with the node, and the arguments and results of its op.
Observer: TypeAlias = Callable[[Node, Sequence[Any], Sequence[Any]], None]
# Each role has one observer at a time, the innermost.
Role: TypeAlias = Literal["anomaly", "saving"]

_observers: ContextVar[Mapping[Role, Observer]] = ContextVar("ctorch_observers", default={})  # noqa: B039 (never changed)
get_observers = _observers.get

# It is called with a backward pass and each node that the pass takes up, and with None at its end.
Visitor: TypeAlias = Callable[[object, Node | None], None]
visitor: ContextVar[Visitor | None] = ContextVar("ctorch_visitor", default=None)


def set_observer(role: Role, observer: Observer | None) -> Observer | None:
    """Give `role` to `observer`, or to nobody, and return who had it."""
    others = dict(get_observers())
    earlier = others.pop(role, None)
    _observers.set(others if observer is None else {**others, role: observer})
    return earlier


@contextmanager
def observing(role: Role, observer: Observer | None) -> Iterator[None]:
    """Give `role` to `observer` for a block."""
    earlier = set_observer(role, observer)
    try:
        yield
    finally:
        set_observer(role, earlier)


def announce(node: Node, arguments: Sequence[Any], results: Sequence[Any]) -> None:
    """Show a new node, whose tensors are saved already, to the observers."""
    for observer in get_observers().values():
        observer(node, arguments, results)
