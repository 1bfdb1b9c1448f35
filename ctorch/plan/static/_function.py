"""A function that is replayed: for each call, find the recording that fits, or capture one."""

from __future__ import annotations

import operator
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import ref

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.frontend.autograd.observers import get_observers
from ctorch.frontend.core.deferral import compiling, live, settle
from ctorch.frontend.core.modes import get_mode
from ctorch.frontend.core.wrappers import innermost_handler
from ctorch.frontend.ops.random.generator import draw_lock
from ctorch.frontend.ops.random.replay import are_draws_tracked
from ctorch.frontend.tensor import Tensor
from ctorch.plan._compiler import Compiler
from ctorch.plan._errors import refusal
from ctorch.plan._function import IS_PORTABLE, CompiledFunction, is_intercepted
from ctorch.plan._program import Program
from ctorch.plan.static._capture import ArgumentUsedOutside, Capture
from ctorch.plan.static._keys import modes_key, outline, tensors_key
from ctorch.plan.static._recording import Recording
from ctorch.plan.static._watching import REPLACED

MOST_RECORDINGS = 32
_CAPTURES_BEFORE_WARNING = 10


class StaticFunction(CompiledFunction):
    """What `ctorch.compile(static=True)` makes of a function."""

    def _reset(self) -> None:
        self._compiler = Compiler(portable=IS_PORTABLE[self._settings.backend])
        self._recordings: dict[Hashable, list[Recording]] = {}  # by the arguments and modes
        self._recent: OrderedDict[Recording, Hashable] = OrderedDict()
        self._latest: Recording | None = None
        self._unrepeatable: Hashable = None  # the last call, if it could be run only once
        self._unconfirmed: dict[Hashable, list[ref[Tensor]]] = {}  # each call's last lookalikes
        self._captures = 0
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = get_mode()
        is_watched = is_intercepted(mode) or are_draws_tracked() or get_observers()
        if is_watched or compiling.get() is not None:
            return self._function(*args, **kwargs)  # what is around it has to see each op
        arguments, tensors, objects = outline(args, kwargs)
        call = arguments, modes_key(mode), *[each._handle.shape for each in tensors]
        with self._lock:
            recording, given = self._matching(call, tensors)
            if recording is None:
                if innermost_handler(tensors):  # plans take only plain tensors
                    return self._function(*args, **kwargs)
                recording = self._capture(call, (args, kwargs), tensors, objects, given)
                given = [*tensors, *[get() for get in recording.surroundings.getters]]
                tensors_key(given)
            self._latest = recording
            if recording.draws:
                with draw_lock:
                    return recording.run(given)
            if recording.changes_state:
                return recording.run(given)
        return recording.run(given)

    def _matching(self, call: Hashable, tensors: list[Tensor]) -> tuple[Recording | None, Any]:
        """The recording that fits with its given tensors, or else None and what has changed."""
        change = "its arguments or modes changed (pad to a few shapes, and pass numbers as tensors)"
        if self._unconfirmed and call in self._unconfirmed:
            change = "it swaps tensors outside itself (write to them with copy_)"
        for recording in self._recordings.get(call, [])[::-1]:
            surroundings = recording.surroundings
            found = list(map(operator.call, surroundings.getters))
            difference = surroundings.change()
            if difference is REPLACED or [each for each in found if each is None]:
                change = REPLACED
                self._forget(recording)
                continue
            given = tensors + found
            if difference is None and recording.fits(tensors, found, given):  # type: ignore[arg-type]
                self._recent.move_to_end(recording)
                return recording, given
            change = difference or "the layout, gradient or sharing of a tensor changed"
        return None, change

    def _capture(
        self,
        call: Hashable,
        arguments: Any,
        tensors: list[Tensor],
        objects: Sequence[Any],
        change: str,
    ) -> Recording:
        self._captures += 1
        if self._captures == _CAPTURES_BEFORE_WARNING and not self._settings.dynamic:
            self._warn(f"has been captured {self._captures} times, lately because {change}")
        self._compiler.release()
        for tensor in tensors if live else ():
            settle(tensor, writes=False)
        getters = self._latest.surroundings.getters if self._latest else []
        known = [each for get in getters if (each := get()) is not None]
        passes_before = passes_run[0]
        try:
            capture = Capture(tensors, objects, self._compiler, stands_in=True)
            recording = capture.record(self._function, arguments, known)
        except ArgumentUsedOutside:
            capture = Capture(tensors, objects, self._compiler, stands_in=False)
            recording = capture.record(self._function, arguments, known)
        recording.backward_passes = passes_run[0] - passes_before
        is_confirmed = self._is_confirmed(call, capture.lookalikes())
        if recording.obstacle is None:
            self._unrepeatable = None
            if is_confirmed:
                self._keep(recording, call)
        elif self._unrepeatable != call:  # a first call may fill caches and set up state
            self._unrepeatable = call
        else:
            capture.abandon()
            cause, advice = recording.obstacle
            raise refusal(
                f"compile: static=True cannot replay {self._name}, because {cause}", advice
            )
        return recording

    def _is_confirmed(self, call: Hashable, lookalikes: list[Tensor]) -> bool:
        """Whether two captures in a row agree. They do not if the function swaps two buffers."""
        earlier = self._unconfirmed.pop(call, None)
        places = {id(each()): at for at, each in enumerate(earlier or ())}
        has_moved = any(places.get(id(each), at) != at for at, each in enumerate(lookalikes))
        if not lookalikes or (earlier is not None and not has_moved):
            return True
        self._unconfirmed[call] = [ref(each) for each in lookalikes]
        if len(self._unconfirmed) > MOST_RECORDINGS:
            del self._unconfirmed[next(iter(self._unconfirmed))]
        return False

    def _keep(self, recording: Recording, call: Hashable) -> None:
        self._recordings.setdefault(call, []).append(recording)
        self._recent[recording] = call
        if len(self._recent) > MOST_RECORDINGS:
            self._forget(next(iter(self._recent)))

    def _forget(self, recording: Recording) -> None:
        call = self._recent.pop(recording)
        self._recordings[call].remove(recording)
        if not self._recordings[call]:
            del self._recordings[call]

    def _describe(self) -> str:
        texts = [program.describe() for _, program in self._programs()]
        return "\nbackward ".join(texts) or "no plan: it has not been called yet"

    def _programs(self) -> list[tuple[str, Program]]:
        recording = self._latest
        if recording is None:
            return []
        programs = [("plan", recording.program)]
        if (gradients := recording.gradients) is not None:
            program, _ = gradients.backward.program((True,) * len(gradients.results))
            programs.append(("backward plan", program))
        return programs
