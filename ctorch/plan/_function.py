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

from ctorch.frontend.autograd.graph import AccumulateGrad
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.defaults import default_device, get_default_dtype
from ctorch.frontend.modes import get_mode
from ctorch.frontend.profiler import profile
from ctorch.frontend.tensor import Tensor
from ctorch.plan._capture import Capture, Unplannable
from ctorch.plan._compiler import Compiler, kernel_settings
from ctorch.plan._nests import Arguments, outline
from ctorch.plan._recording import Recording
from ctorch.plan._surroundings import Surroundings, differences

Entry = TypeVar("Entry")

IS_PORTABLE = {"inductor": False, "eager": True, "aot_eager": True}  # by backend
MOST_RECORDINGS = 32
CAPTURES_BEFORE_WARNING = 10


class RecompileWarning(UserWarning):
    """A compiled function is captured again and again, or has to run eagerly."""


class _Key(NamedTuple):
    arguments: Hashable
    tensors: tuple[Any, ...]
    modes: Hashable
    surroundings: frozenset[Any]


class _Entry(NamedTuple):
    recording: Recording | None  # None where the call has to run eagerly
    checks_memory: bool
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
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()
        self._surroundings: OrderedDict[Hashable, Surroundings] = OrderedDict()
        self._allowance = _Allowance()
        self._last: _Key | None = None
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
        if mode.interceptor is not None and not isinstance(mode.interceptor, profile):
            return self._function(*args, **kwargs)  # it becomes part of an outer capture
        tensors: list[Tensor] = []
        objects: list[Any] = []
        arguments = outline((args, kwargs) if kwargs else args, tensors, objects)
        modes = (
            mode.grad,
            mode.autocast and tuple(mode.autocast.items()),
            get_default_dtype(),
            default_device(),
            kernel_settings(),
        )
        with self._lock:
            surroundings = self._look_around(objects, tensors)
            key = _Key(arguments, _layouts(tensors), modes, surroundings.fingerprint)
            entry = self._entries.pop(key, None)
            if entry is None:
                recording = self._capture(key, (args, kwargs), tensors, surroundings)
            else:
                self._entries[key] = entry
                self._allowance.note_hit()
                recording = entry.recording
                if recording and entry.checks_memory and recording.shares_memory(tensors):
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
        self, key: _Key, arguments: Arguments, tensors: Sequence[Tensor], surroundings: Surroundings
    ) -> Recording | None:
        last, latest = self._last, self._latest
        is_repeat = last and last.arguments == key.arguments and not _has_new_shapes(last, key)
        if not self._allowance.grants(is_new_input=not is_repeat):
            return None
        self._captures += 1
        if self._captures == CAPTURES_BEFORE_WARNING and last:
            cause = (latest and latest.obstacle) or _cause(last, key)
            self._complain(f"has been captured {self._captures} times, lately because {cause}")
        try:
            capture = Capture(arguments, tensors, surroundings, self._compiler)
            recording = capture.record(self._function)
        except Unplannable as error:
            recording = None
            self._complain(f"runs eagerly, because {error}")
        if recording is None or recording.obstacle is None:
            checks_memory = recording is not None and recording.may_share_memory(tensors)
            _remember(self._entries, key, _Entry(recording, checks_memory, surroundings.objects))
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


def _layouts(tensors: list[Tensor]) -> tuple[Any, ...]:
    """All about the tensors but their values. Their gradients are added to the list."""
    first: dict[int, int] = {}
    layouts = []
    for position, tensor in enumerate(tensors):
        handle, key, history, grad = tensor._handle, tensor._key, tensor._history, tensor._grad
        if grad is not None and grad._grad is None:
            tensors.append(grad)
        layouts.append(
            (
                key,
                handle.shape,
                key.backend.is_contiguous(handle) or key.backend.strides(handle),
                history and _tracking(tensor),
                grad is None,
                # Which earlier tensor is the same object, has the same handle, or the same memory.
                first.setdefault(id(tensor), position),
                first.setdefault(id(handle), position),
                first.setdefault(id(tensor._writes), position),
            )
        )
    return tuple(layouts)


def _tracking(tensor: Tensor) -> Hashable:
    node = node_of(tensor)
    if type(node) is not AccumulateGrad:
        return node and "computed"
    hooks = node.hooks
    return "leaf" if hooks is None else (*hooks.functions, "leaf", *hooks.after_accumulating)


def _has_new_shapes(old: _Key, new: _Key) -> bool:
    return any(a[:3] != b[:3] for a, b in zip(old.tensors, new.tensors, strict=False))


def _cause(old: _Key, new: _Key) -> str:
    if old.arguments != new.arguments:
        return "a Python argument changed (pass a changing number as a tensor)"
    if old.surroundings != new.surroundings:
        return f"{differences(old.surroundings, new.surroundings)} changed"
    for before, after in zip(old.tensors, new.tensors, strict=False):
        if before[:2] != after[:2]:
            return (
                f"a tensor changed from {list(before[1])} {before[0]} to {list(after[1])} "
                f"{after[0]} (pad to a few sizes)"
            )
    return "a mode changed, or the strides, gradients or sharing of its tensors"
