"""Controls for compiled functions, under the names of `torch.compiler`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from ctorch.frontend.core.deferral import compiling
from ctorch.frontend.core.modes import capturing, is_exporting
from ctorch.nn.modules.module import Module
from ctorch.plan import compile
from ctorch.plan._function import reset_all

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "reset",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


@overload
def disable(fn: _Function, recursive: bool = True, *, reason: str | None = None) -> _Function: ...
@overload
def disable(
    fn: None = None, recursive: bool = True, *, reason: str | None = None
) -> Callable[[_Function], _Function]: ...
def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Make `fn` run eagerly when a compiled function calls it, which is a graph break.

    Of a module or its class, `forward` is changed in place. Without `recursive` only the Python of
    `fn` itself is to stay uncompiled, as all Python does here, so it is returned as it is. `reason`
    is a note for the reader.
    """
    if fn is None:
        return functools.partial(disable, recursive=recursive, reason=reason)
    if not callable(fn):
        raise TypeError(f"disable: expected a function or a module, got {type(fn).__name__}")
    if not recursive:
        return fn
    if isinstance(fn, Module) or (isinstance(fn, type) and issubclass(fn, Module)):
        fn.forward = disable(fn.forward)
        return fn

    @functools.wraps(fn)
    def disabled(*args: Any, **kwargs: Any) -> Any:
        compiled = compiling.get()
        if compiled is None:
            return fn(*args, **kwargs)
        with compiled.paused():
            token = compiling.set(None)
            try:
                return fn(*args, **kwargs)
            finally:
                compiling.reset(token)

    return disabled


def is_compiling() -> bool:
    """Whether this code runs inside a compiled function, or is being exported."""
    return compiling.get() is not None or capturing.get() is not None


def is_dynamo_compiling() -> bool:
    """Whether this code runs inside a compiled function."""
    return compiling.get() is not None


def reset() -> None:
    """Make every compiled function forget its plans, and free their memory."""
    reset_all()


def allow_in_graph(fn: _Function) -> _Function:
    """Return `fn`, since a compiled function may call anything."""
    return fn


def assume_constant_result(fn: _Function) -> _Function:
    """Return `fn`, since a compiled function can call it every time."""
    return fn


def cudagraph_mark_step_begin() -> None:
    """Do nothing, since no later call overwrites what a compiled function has returned."""
