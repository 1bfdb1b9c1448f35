"""Repeating the draws of a block of code, whichever generators made them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.ops.random.generator import Generator, default_generators, draw_lock

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

State: TypeAlias = "tuple[Tensor, Tensor]"
Source: TypeAlias = Callable[[Generator], State]

# Gives each draw its key and counter. It belongs to a thread, so others' draws are left alone.
_source: ContextVar[Source | None] = ContextVar("ctorch_draws", default=None)


def draw(
    generator: Generator, op: Operation, operands: tuple[Tensor, ...], *attributes: Any
) -> Any:
    """Run a random op on the next draw of `generator`, or on the one that is being repeated."""
    source = _source.get()
    if source is None:
        return generator._draw(op, operands, *attributes)
    return call(op, *operands, *source(generator), *attributes)


def are_draws_tracked() -> bool:
    """Whether this thread's draws are being noted or repeated."""
    return _source.get() is not None


class Draws:
    """The draws that a block made, in order."""

    def __init__(self) -> None:
        self._made: list[tuple[Generator, State]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Note the block's draws."""
        outer = _source.get() or _next_state

        def note(generator: Generator) -> State:
            self._made.append((generator, state := outer(generator)))
            return state

        with _drawing_from(note):
            yield

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Give the block the noted draws again, and leave every generator as it is."""
        states = (state for _, state in self._made)
        generators = {*default_generators().values(), *(each for each, _ in self._made)}
        before = [(each, each._words, _copied_state(each)) for each in generators]
        try:
            with _drawing_from(lambda generator: next(states, None) or _next_state(generator)):
                yield
        finally:
            for generator, words, state in before:
                if generator._words is not words:  # the block seeded it
                    for held, earlier in zip(generator._state(), state, strict=True):
                        held.copy_(earlier)


@contextmanager
def _drawing_from(source: Source) -> Iterator[None]:
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


def _copied_state(generator: Generator) -> State:
    """The copy stays on the device, so nothing waits for it, and a plan can capture it."""
    key, counter = generator._state()
    return key.clone(), counter.clone()


def _next_state(generator: Generator) -> State:
    with draw_lock:
        state = _copied_state(generator)
        generator._state()[1].add_(1)
    return state
