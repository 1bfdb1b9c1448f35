"""Noting what a captured function touches, and putting that back as it was."""

from __future__ import annotations

import threading
from collections import Counter, UserDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import ref

from ctorch.dispatch import Handle
from ctorch.dispatch.registry import Key
from ctorch.frontend.core.pytree import is_record
from ctorch.frontend.tensor import Tensor

_listeners: ContextVar[tuple[Callable[[Any], None], ...]] = ContextVar("listeners", default=())
_lock = threading.Lock()
_blocks: Counter[type] = Counter()  # how many are open, in all threads


@contextmanager
def noting_uses(note: Callable[[Any], None], *kinds: type) -> Iterator[None]:
    """Call `note(instance)` ahead of the block's first use of each instance of `kinds`.

    A module may be used through any of its methods, so it takes a hook on reading attributes. The
    classes have that only while some thread is in such a block, and so pay nothing otherwise.
    """
    seen: dict[int, ref[Any]] = {}

    def listener(instance: Any) -> None:
        earlier = seen.get(id(instance))
        if (earlier is None or earlier() is not instance) and issubclass(type(instance), kinds):
            seen[id(instance)] = ref(instance)
            note(instance)

    token = _listeners.set((*_listeners.get(), listener))
    with _lock:
        _blocks.update(kinds)
        for kind in kinds:
            kind.__getattribute__ = _get_attribute  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        _listeners.reset(token)
        with _lock:
            _blocks.subtract(kinds)
            for kind in kinds:
                if not _blocks[kind]:
                    del kind.__getattribute__


def _get_attribute(instance: Any, name: str) -> Any:
    for listener in _listeners.get():
        listener(instance)
    return object.__getattribute__(instance, name)


class TensorState(NamedTuple):
    """What code can change about a tensor, other than its elements."""

    handle: Handle
    key: Key
    history: Any
    grad: Tensor | None

    @staticmethod
    def of(tensor: Tensor) -> TensorState:
        return TensorState(tensor._handle, tensor._key, tensor._history, tensor._grad)

    def restore(self, tensor: Tensor) -> None:
        tensor._handle, tensor._key, tensor._history = self.handle, self.key, self.history
        if tensor._grad is not self.grad:
            tensor._grad = self.grad


class Snapshot:
    """The contents of some containers and objects, and the state of the tensors in them."""

    def __init__(self) -> None:
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._tensors: dict[int, tuple[Tensor, TensorState]] = {}

    def add_object(self, value: object) -> None:
        """Add the attributes of `value`, or if it is a container, its contents."""
        is_container = isinstance(value, Tensor | dict | list | tuple | set | deque)
        self._add(value if is_container else getattr(value, "__dict__", None))

    def _add(self, root: object) -> None:
        unread = [root]
        while unread:
            value = unread.pop()
            if isinstance(value, Tensor):
                self._tensors.setdefault(id(value), (value, TensorState.of(value)))
            elif isinstance(value, tuple):
                unread += value
            elif isinstance(value, dict | list | set | deque):
                if id(value) not in self._containers:
                    contents = dict(value) if isinstance(value, dict) else list(value)
                    self._containers[id(value)] = value, contents
                    unread += contents.values() if isinstance(contents, dict) else contents
            elif isinstance(value, UserDict) or is_record(value):
                unread.append(getattr(value, "__dict__", None))

    def restore(self) -> None:
        for container, contents in self._containers.values():
            if not _holds(container, contents):
                container.clear()
                fill = container.update if isinstance(container, dict | set) else container.extend
                fill(contents)
        for tensor, state in self._tensors.values():
            state.restore(tensor)


def _holds(container: Any, contents: Any) -> bool:
    """Whether `container` has the very objects of `contents`. Tensors cannot be asked by `==`."""
    if isinstance(contents, dict):
        container, contents = [*container, *container.values()], [*contents, *contents.values()]
    return list(map(id, container)) == list(map(id, contents))
