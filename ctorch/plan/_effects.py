"""What a function did to the Python state around it, to be undone and then repeated in each run."""

from __future__ import annotations

import operator
import pickle
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ctorch.frontend.autograd.graph import AccumulateGrad
from ctorch.frontend.core import handles
from ctorch.frontend.tensor import Tensor
from ctorch.plan._arguments import is_plain, leaves_of, map_leaves
from ctorch.plan._namespaces import ABSENT
from ctorch.plan._references import CONTAINER, OBJECT, Reference
from ctorch.plan._surroundings import Surroundings


class Effect(NamedTuple):
    """`action(subject, key, value)`, on one of a call's containers or tensors."""

    action: Callable[[Any, Any, Any], Any]
    subject: int
    key: Any
    value: Any


@dataclass
class Effects:
    on_containers: list[Effect] = field(default_factory=list)
    on_tensors: list[Effect] = field(default_factory=list)
    # Why repeating these would not be the same as calling the function again, if so.
    obstacle: str | None = None

    def mapped(self, function: Callable[[Any], Any], is_leaf: Callable[[Any], bool]) -> Effects:
        """The same effects, with `function` applied to all that they store."""
        on_containers, on_tensors = (
            [each._replace(value=map_leaves(function, each.value, is_leaf)) for each in effects]
            for effects in (self.on_containers, self.on_tensors)
        )
        return replace(self, on_containers=on_containers, on_tensors=on_tensors)


class Snapshot:
    """Shallow copies of all that a call can reach."""

    def __init__(
        self, surroundings: Surroundings, tensors: Sequence[Tensor], arguments: Sequence[Any]
    ) -> None:
        """`arguments` are the lists and dicts among the call's arguments."""
        self._surroundings = surroundings
        self._containers = [(each, _copy(each)) for each in (*surroundings.containers, *arguments)]
        self._tensors = [(each, _fields(each)) for each in tensors]
        self._streams = [("random", random), ("numpy.random", np.random), *surroundings.streams]
        self._stream_states = [_state_of(stream) for _, stream in self._streams]
        self._known: dict[int, Reference] = {}
        self._doubled: set[int] = set()  # containers that a later call may have two different of
        self.objects = [each for each in surroundings.objects if not isinstance(each, Tensor)]
        for position, (container, _) in enumerate(self._containers):
            self._doubled.update([id(container)] * self.knows(container))
            self._known[id(container)] = Reference(CONTAINER, position)
        for position, each in enumerate(self.objects):
            self._known.setdefault(id(each), Reference(OBJECT, position))

    def knows(self, value: object) -> bool:
        """Whether this object, which is no tensor, was there before the call."""
        return id(value) in self._known

    def reference(self, value: object) -> Reference:
        return self._known[id(value)]

    def again(self) -> Snapshot:
        """A snapshot of the same things as they are now."""
        return Snapshot(self._surroundings, [tensor for tensor, _ in self._tensors], ())

    def restore(self) -> None:
        """Put everything back, after a failure."""
        for container, contents in self._containers:
            _refill(container, contents)
        for tensor, fields in self._tensors:
            _set_fields(tensor, fields)

    def take_effects(self) -> Effects:
        """The changes since the snapshot. Those that can be repeated are undone."""
        effects = Effects()
        for subject, (container, contents) in enumerate(self._containers):
            if _holds(container, contents):
                continue
            changes = list(self._changes(subject, container, contents))
            stored = leaves_of([change.value for change in changes], self.knows)
            if id(container) in self._doubled:
                effects.obstacle = "it changes a list or dict that reaches it in two ways"
            elif not all(isinstance(x, Tensor) or is_plain(x) or self.knows(x) for x in stored):
                effects.obstacle = "it stores a new object"
            else:
                effects.on_containers += changes
                _refill(container, contents)
        for subject, (tensor, fields) in enumerate(self._tensors):
            if not _is_leaf_state(tensor._history) and tensor._history is not fields.history:
                effects.obstacle = "it changes the graph or the shape of a tensor in place"
            else:
                effects.on_tensors += _tensor_changes(subject, tensor, fields)
                _set_fields(tensor, fields)
        for (label, stream), before in zip(self._streams, self._stream_states, strict=True):
            if _state_of(stream) != before:
                action = "writes to" if isinstance(stream, np.ndarray) else "draws from"
                effects.obstacle = f"it {action} {label}"
        return effects

    def _changes(self, subject: int, container: Any, contents: Any) -> Iterator[Effect]:
        if isinstance(container, Mapping):
            yield from self._entry_changes(subject, container, contents)
        elif id(container) in self._surroundings.logs:  # a later run finds other items there
            yield Effect(_extend, subject, None, _appended(contents, list(container)))
        elif isinstance(container, list) and len(container) == len(contents):
            yield from self._entry_changes(
                subject, dict(enumerate(container)), dict(enumerate(contents))
            )
        else:
            yield Effect(_replace, subject, None, list(container))

    def _entry_changes(self, subject: int, container: Any, contents: Any) -> Iterator[Effect]:
        for key in contents:
            if key not in container:
                yield Effect(_delete, subject, key, None)
        for key, value in container.items():
            if contents.get(key, ABSENT) is value:
                continue
            if (id(container), key) in self._surroundings.counters and type(value) is int:
                yield Effect(_count, subject, key, value - contents[key])
            else:
                yield Effect(operator.setitem, subject, key, value)


def _appended(before: list[Any], after: list[Any]) -> list[Any]:
    """What was added at the end of a log. A bounded one may have dropped its oldest items."""
    kept = len(before)
    while kept > len(after) or not all(map(operator.is_, before[len(before) - kept :], after)):
        kept -= 1
    return after[kept:]


def _count(container: Any, key: Any, step: int) -> None:
    container[key] += step


def _delete(container: Any, key: Any, value: None) -> None:
    container.pop(key, None)


def _extend(container: Any, key: None, items: list[Any]) -> None:
    container.extend(items)


def _replace(container: Any, key: None, items: list[Any]) -> None:
    _refill(container, items)


def _copy(container: Any) -> Any:
    return dict(container.items()) if isinstance(container, Mapping) else list(container)


def _holds(container: Any, contents: Any) -> bool:
    if len(container) != len(contents):
        return False
    if isinstance(container, Mapping):
        return all(contents.get(key, ABSENT) is value for key, value in container.items())
    return all(map(operator.is_, container, contents))


def _refill(container: Any, contents: Any) -> None:
    if _holds(container, contents):
        return
    if not isinstance(container, Mapping):
        container.clear()
        (container.extend if isinstance(container, list | deque) else container.update)(contents)
        return
    for key in [key for key in container if key not in contents]:
        del container[key]  # type: ignore[attr-defined]
    for key, value in contents.items():
        if container.get(key, ABSENT) is not value:
            container[key] = value  # type: ignore[index]


class _Fields(NamedTuple):
    handle: Any
    key: Any
    history: Any
    grad: Tensor | None


def _fields(tensor: Tensor) -> _Fields:
    return _Fields(tensor._handle, tensor._key, tensor._history, tensor._grad)


def _set_fields(tensor: Tensor, fields: _Fields) -> None:
    if tensor._handle is not fields.handle:
        tensor.data = handles.wrap(fields.handle, fields.key)
    tensor._history = fields.history
    if tensor._grad is not fields.grad:
        tensor._grad = fields.grad


def _is_leaf_state(history: object) -> bool:
    return history is None or type(history) is AccumulateGrad


def _tensor_changes(subject: int, tensor: Tensor, before: _Fields) -> Iterator[Effect]:
    if tensor._handle is not before.handle:
        yield Effect(setattr, subject, "data", tensor.detach())
    if tensor._history is not before.history:
        yield Effect(_set_tracking, subject, None, tensor._history is not None)
    if tensor._grad is not before.grad:
        yield Effect(setattr, subject, "_grad", tensor._grad)


def _set_tracking(tensor: Tensor, key: None, requires_grad: bool) -> None:
    if requires_grad:
        tensor.requires_grad_()
    else:
        tensor._history = None


def _state_of(stream: Any) -> object:
    """Equal at two moments only if nothing was drawn in between. An iterator does not tell."""
    if isinstance(stream, np.ndarray):
        return stream.tobytes()
    if isinstance(stream, np.random.Generator):
        return pickle.dumps(stream.bit_generator.state)
    reader = getattr(stream, "getstate", None) or getattr(stream, "get_state", None)
    if reader is None or isinstance(stream, random.SystemRandom):
        return object()
    return pickle.dumps(reader())
