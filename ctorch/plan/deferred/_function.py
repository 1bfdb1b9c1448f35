"""A compiled function that runs its Python on every call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import Any
from weakref import ref

import numpy as np

from ctorch.frontend.autograd.graph import next_order
from ctorch.frontend.core.deferral import CompiledCall, compiling, unfinished
from ctorch.frontend.core.modes import get_mode
from ctorch.frontend.tensor import Tensor
from ctorch.plan._compiler import Compiler
from ctorch.plan._function import IS_PORTABLE, CompiledFunction, is_intercepted
from ctorch.plan._program import Program
from ctorch.plan.deferred._backward import Graph
from ctorch.plan.deferred._call import Break, Ran, RecordedCall
from ctorch.plan.deferred._history import Histories, History
from ctorch.plan.deferred._running import compile_tape, is_running
from ctorch.plan.deferred._tape import CompiledTape, Tape, Tapes

_CALLS_BEFORE_WARNING = 10
_DEEPEST_ARGUMENT = 4
# A plan holds all that was saved until it ends, where eager code frees as it goes. On the host,
# such a large backward pass has little to gain for that.
_MOST_SAVED_HOST_BYTES = 16 << 20
_UNRECORDED = CompiledCall()


class DeferringFunction(CompiledFunction):
    """What `ctorch.compile` makes of a function by default."""

    def _reset(self) -> None:
        self._tapes, self._histories = Tapes(), Histories()
        # A resumed run gets its plans at other calls than an unbroken one, and must equal it.
        self._compiler = Compiler(portable=IS_PORTABLE[self._settings.backend], like_eager=True)
        self._lock, self._compiling = threading.Lock(), threading.RLock()
        self._events: list[Ran | Break] | None = None  # of the latest call that was recorded
        self._backward_events: list[Ran | Break] = []
        self._was_recorded = False
        self._calls_without_plan = 0
        self._departure = "its ops keep changing"
        self._has_warned = bool(self._settings.dynamic)
        self._holds_memory = self._is_broken = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer = compiling.get()
        if outer is not None or is_intercepted(get_mode()) or is_running.get():
            return self._call_within(outer, args, kwargs)
        shapes = _shapes_in((*args, *kwargs.values()) if kwargs else args, _DEEPEST_ARGUMENT)
        with self._lock:
            history = self._histories.of(shapes)
        if history is None and not self._settings.fullgraph:
            self._note_unplanned("the shapes of its arguments keep changing")
            token = compiling.set(_UNRECORDED)
            try:
                return self._function(*args, **kwargs)
            finally:
                compiling.reset(token)
        call, start = RecordedCall(self, history), next_order()
        try:
            with call:
                result = self._function(*args, **kwargs)
        finally:
            self._events = call.events if history else self._events
        if history and not call.ran_backward and (end := next_order()) < start - 1:
            unfinished.set(_LaterBackward(self, history, range(end, start)))
        if call.used_a_plan:
            self._was_recorded, self._calls_without_plan = True, 0
        else:
            self._departure = call.departure or self._departure
            self._note_unplanned(self._departure)
            self._was_recorded = bool(call.events)
            if segments := [each for each in call.events if isinstance(each, Ran)]:
                self._histories.sample = max(segments, key=attrgetter("size")).tape
        return result

    def _call_within(self, outer: CompiledCall | None, args: Any, kwargs: Any) -> Any:
        """Become part of an outer call or capture."""
        if not (self._settings.fullgraph and isinstance(outer, RecordedCall)) or outer.is_strict:
            return self._function(*args, **kwargs)
        outer.is_strict = True
        try:
            return self._function(*args, **kwargs)
        finally:
            outer.is_strict = False

    def _note_unplanned(self, cause: str) -> None:
        self._was_recorded = False
        self._calls_without_plan += 1
        if self._holds_memory:
            self._release_memory()
        if self._calls_without_plan == _CALLS_BEFORE_WARNING and not self._has_warned:
            self._has_warned = True
            self._warn(f"runs eagerly for now, because {cause}")

    def _release_memory(self) -> None:
        """Eager ops cannot use the programs' workspace, which would add to their peak."""
        if self._holds_memory:
            self._holds_memory = False
            self._tapes.release()

    def _compiled(self, tape: Tape) -> CompiledTape | None:
        """The tape's program. There is none if compiling has failed, since eager ops still work."""
        with self._compiling:
            if tape.compiled is None and not self._is_broken:
                self._histories.compiles += 1
                try:
                    tape.compiled = compile_tape(tape, self._compiler)
                except Exception as error:
                    if self._settings.fullgraph:
                        raise
                    self._is_broken = self._has_warned = True
                    self._warn(f"runs eagerly, because compiling it failed with {error!r}")
            return tape.compiled

    def _describe(self) -> str:
        if self._events is None:
            return "no plan: it has not been called yet"
        lines = [self._described(each) for each in self._events]
        lines += [f"backward {self._described(each)}" for each in self._backward_events]
        if not self._was_recorded:
            lines.insert(
                0, "no plan: its last call ran eagerly" + ". An earlier one:" * bool(lines)
            )
        return "\n".join(lines)

    def _programs(self) -> list[tuple[str, Program]]:
        passes = (("plan", self._events or ()), ("backward plan", self._backward_events))
        return [
            (title, self._program_of(event))
            for title, events in passes
            for event in events
            if isinstance(event, Ran)
        ]

    def _program_of(self, event: Ran) -> Program:
        return (event.tape.compiled or compile_tape(event.tape, self._compiler)).program

    def _described(self, event: Ran | Break) -> str:
        if isinstance(event, Break):
            return f"graph break at {event.line}, because {event.cause}:\n  {event.line.text}"
        text = self._program_of(event).describe()
        if event.was_planned:
            return text
        return f"{text}\n  (these {event.size} ops ran one by one; a plan is for ops that repeat)"


class _LaterBackward(CompiledCall):
    """Defers the next backward pass if it goes through the nodes whose `order` is in `orders`."""

    def __init__(self, function: DeferringFunction, history: History, orders: range) -> None:
        self._function, self._history, self._orders = ref(function), ref(history), orders

    def backward(self, walk: Callable[[], None], roots: Any, seeds: Any, retains: bool) -> None:
        unfinished.set(None)
        function, history = self._function(), self._history()
        if not (function and history) or is_intercepted(get_mode()) or is_running.get():
            return walk()
        graph = Graph(roots)
        is_ours = graph.is_plain and any(node.order in self._orders for node in graph.nodes)
        if not is_ours or graph.saved_host_bytes() > _MOST_SAVED_HOST_BYTES:
            return walk()
        with RecordedCall(function, history.of_backward) as call:
            call.backward_through(graph, walk, seeds, retains)
        function._backward_events = call.events


def _shapes_in(values: Iterable[Any], depth: int) -> Hashable:
    """The shapes of the tensors and arrays in plain containers. A hint can do without the rest."""
    shapes: list[Any] = []
    for value in values:
        if isinstance(value, Tensor):
            shapes.append(value._handle.shape)
        elif depth and isinstance(value, tuple | list | dict):
            shapes.append(
                _shapes_in(value.values() if isinstance(value, dict) else value, depth - 1)
            )
        elif type(value) is np.ndarray:
            shapes.append(value.shape)
    return tuple(shapes)
