"""Backends for tensors that are not computed: those that will be, and those that never will."""

from __future__ import annotations

from typing import Any, NoReturn

from ctorch.dispatch import Backend, Handle, Shape
from ctorch.dispatch.registry import Key
from ctorch.frontend.core.deferral import Pending, live
from ctorch.frontend.core.wrappers import Contents, Handler, WrapperKey
from ctorch.frontend.tensor import Tensor
from ctorch.plan._ir import Value

_HAND_OUT_MEMORY = ("address", "start_to_host", "to_dlpack", "to_host")
_NEED_MEMORY = ("alias", "allocation", *_HAND_OUT_MEMORY)


class WaitingBackend:
    """Takes the place of a key's backend while ops are deferred, so that eager code pays nothing.

    It answers for the layout of a pending handle, and has it computed for any other question.
    """

    def __init__(self, key: Key) -> None:
        self.key, self.unguarded = key, key.backend

    def strides(self, handle: Handle) -> Shape:
        if type(handle) is Pending:
            return handle.value.spec.strides
        return self.unguarded.strides(handle)

    def is_contiguous(self, handle: Handle) -> bool:
        if type(handle) is Pending:
            return handle.value.is_contiguous
        return self.unguarded.is_contiguous(handle)

    def is_writable(self, handle: Handle) -> bool:
        if type(handle) is Pending:
            handle = handle.base
        return handle is None or type(handle) is Pending or self.unguarded.is_writable(handle)

    def __getattr__(self, name: str) -> Any:
        if name not in _NEED_MEMORY:
            return getattr(self.unguarded, name)

        def method(handle: Handle, *arguments: Any) -> Any:
            for watcher in live.copy():
                if type(handle) is Pending or name in _HAND_OUT_MEMORY:
                    watcher.settle(handle, self.key, True)
            backend: Backend = self.unguarded
            if type(handle) is Pending and handle.outcome is not None:
                handle, key = handle.outcome
                backend = key.backend if type(key) is WrapperKey else backend
            return getattr(backend, name)(handle, *arguments)

        return method


_waiting: dict[Key, WaitingBackend] = {}


def watch(key: Key) -> None:
    """Guard the backend of `key` from now on, whenever there may be pending handles."""
    if key not in _waiting:
        _waiting[key] = key.backend = WaitingBackend(key)  # type: ignore[assignment]


def guard_backends(are_guarded: bool) -> None:
    """Put the waiting backends in place, or the real ones back."""
    for key, waiting in _waiting.items():
        key.backend = waiting if are_guarded else waiting.unguarded  # type: ignore[assignment]


class Lost(Handler):
    """What becomes of the pending tensors after an op that they waited for has raised."""

    name = "lost"

    def __init__(self, error: BaseException) -> None:
        super().__init__()
        self._error = f"{type(error).__name__}: {error}"

    def stand_in(self, value: Value, key: Key) -> tuple[Handle, Key]:
        """The handle and key of a tensor like `value` that cannot be used."""
        return Contents(value.shape, value.spec.strides, ()), WrapperKey(self, key)

    def call(self, op: Any, arguments: tuple[Any, ...]) -> NoReturn:
        self.refuse(op.name)

    def lift(self, like: Tensor, fresh: Tensor) -> Tensor:
        return fresh

    def refuse(self, action: str) -> NoReturn:
        raise RuntimeError(
            f"{action}: this tensor has no values, because the compiled function that made it "
            f"was stopped before computing them ({self._error}). Compute it again"
        )
