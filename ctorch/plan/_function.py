"""A compiled function: for each call, find the recording that fits, or capture one."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from ctorch.frontend.calling.interceptors import active_interceptors
from ctorch.frontend.calling.profiler import active_profiles
from ctorch.frontend.core.modes import get_mode
from ctorch.frontend.core.wrappers import innermost_handler
from ctorch.frontend.tensor import Tensor
from ctorch.plan._arguments import Arguments, leaves_of, outline
from ctorch.plan._capture import Capture, Unplannable
from ctorch.plan._compiler import Compiler
from ctorch.plan._keys import CallKey, key_of_call
from ctorch.plan._recording import Recording
from ctorch.plan._surroundings import Surroundings

Entry = TypeVar("Entry")

IS_PORTABLE = {"inductor": False, "eager": True, "aot_eager": True}  # by backend
MOST_RECORDINGS = 32
CAPTURES_BEFORE_WARNING = 10


class RecompileWarning(UserWarning):
    """A compiled function is captured again and again, or has to run eagerly."""


class _Entry(NamedTuple):
    recording: Recording | None  # None where the call has to run eagerly
    suspects: list[int]  # inputs whose overlap every call checks
    objects: list[Any]  # held, so that the ids in the key stay theirs


class _Allowance:
    """A capture costs many eager calls, so a function that never settles gets few of them."""

    _MOST = 40.0

    def __init__(self) -> None:
        self._left = self._MOST

    def note_hit(self) -> None:
        self._left += 0.25

    def grants(self, *, is_new_input: bool) -> bool:
        """New shapes and arguments are likelier to come again than new surroundings are."""
        cost = 1 if is_new_input else 4
        self._left = min(self._left + 0.02, self._MOST)
        if self._left < cost:
            return False
        self._left -= cost
        return True


class CompiledFunction:
    """What `ctorch.compile` makes of a function."""

    _unwatched = (
        *("_entries", "_surroundings", "_compiler", "_allowance", "_lock"),
        *("_last", "_latest", "_captures"),
    )

    def __init__(self, function: Callable[..., Any], backend: str, fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._backend, self._fullgraph = function, backend, fullgraph
        self._compiler = Compiler(portable=IS_PORTABLE[backend])
        self._entries: OrderedDict[CallKey, _Entry] = OrderedDict()
        self._surroundings: OrderedDict[Hashable, Surroundings] = OrderedDict()
        self._allowance = _Allowance()
        self._last: CallKey | None = None
        self._latest: Recording | None = None
        self._captures = 0
        self._lock = threading.RLock()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy starts without plans. A decorated function is known by its name, like any."""
        from ctorch.plan import compile

        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        compile_alike = functools.partial(compile, backend=self._backend, fullgraph=self._fullgraph)
        return compile_alike, (self._function,)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = get_mode()
        if mode.interceptor is not None and active_interceptors() != active_profiles():
            return self._function(*args, **kwargs)  # it becomes part of an outer capture
        tensors: list[Tensor] = []
        objects: list[Any] = []
        arguments = outline((args, kwargs) if kwargs else args, tensors, objects)
        with self._lock:
            surroundings = self._look_around(objects, tensors)
            key = key_of_call(arguments, tensors, mode, surroundings.fingerprint)
            entry = self._entries.pop(key, None)
            if entry is None:
                if innermost_handler(tensors):  # plans take only plain tensors
                    return self._function(*args, **kwargs)
                if (wider := surroundings.with_hooks_of(tensors)) is not surroundings:
                    self._surroundings[tuple(map(id, objects))] = wider
                    return self(*args, **kwargs)
                recording = self._capture(key, (args, kwargs), tensors, surroundings)
            else:
                self._entries[key] = entry
                self._allowance.note_hit()
                recording = entry.recording
                if (
                    recording
                    and entry.suspects
                    and recording.shares_memory(tensors, entry.suspects)
                ):
                    recording = None
            self._last, self._latest = key, recording
        if recording is None:
            return self._function(*args, **kwargs)
        return recording.run(tensors, surroundings.containers, (args, kwargs))

    def _describe(self) -> str:
        recording = self._latest
        if recording is None:
            state = "its last call ran eagerly" if self._last else "it has not been called yet"
            return f"no plan: {state}"
        text = recording.program.describe()
        if (gradients := recording.gradients) is not None:
            program, _ = gradients.backward.program((True,) * len(gradients.results))
            text += f"\nbackward {program.describe()}"
        return text

    def _look_around(self, objects: list[Any], tensors: list[Tensor]) -> Surroundings:
        """The present surroundings, whose tensors are added to `tensors`."""
        identities = tuple(map(id, objects))
        surroundings = self._surroundings.get(identities)
        found = surroundings.tensors() if surroundings else None
        if surroundings is None or found is None:
            surroundings = Surroundings([self._function, *objects], earlier=surroundings)
            _remember(self._surroundings, identities, surroundings)
            found = surroundings.tensors()
        tensors += found or ()
        return surroundings

    def _capture(
        self,
        key: CallKey,
        arguments: Arguments,
        tensors: Sequence[Tensor],
        surroundings: Surroundings,
    ) -> Recording | None:
        last, latest = self._last, self._latest
        if not self._allowance.grants(is_new_input=not (last and key.has_inputs_of(last))):
            return None
        self._captures += 1
        if self._captures == CAPTURES_BEFORE_WARNING and last:
            cause = (latest and latest.obstacle) or key.change_since(last)
            self._complain(f"has been captured {self._captures} times, lately because {cause}")
        self._compiler.release()
        try:
            capture = Capture(arguments, tensors, surroundings, self._compiler)
            recording = capture.record(self._function)
        except Unplannable as error:
            recording = None
            self._complain(f"runs eagerly, because {error}")
        if recording is None or recording.obstacle is None:
            given = sum(isinstance(each, Tensor) for each in leaves_of(arguments))
            suspects = recording.suspects(tensors, given) if recording else []
            _remember(self._entries, key, _Entry(recording, suspects, surroundings.objects))
        return recording

    def _complain(self, fault: str) -> None:
        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        message = f"compile: {name} {fault}. See docs/plans.md for how to avoid recompiling"
        if self._fullgraph and fault.startswith("runs eagerly"):
            raise RuntimeError(f"{message}, or leave out fullgraph=True")
        warnings.warn(message, RecompileWarning, stacklevel=4)


def _remember(cache: OrderedDict[Any, Entry], key: Hashable, entry: Entry) -> None:
    cache[key] = entry
    if len(cache) > MOST_RECORDINGS:
        cache.popitem(last=False)
