"""Attaching the Python functions to the C library, once, when it starts."""

from __future__ import annotations

import signal
import typing
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from ctorch._capi import dlpack, exiting, gradients, npu, ops, sources, tensors, training  # noqa: F401
from ctorch._capi.boundary import (
    EXPORTED,
    CallbackError,
    ExitingError,
    HandleError,
    ShortBufferError,
    c,
    dtype_of,
    held,
    not_null,
    text_at,
)
from ctorch.dispatch import DeviceUnavailableError, OutOfMemoryError, dtype

Converter = Callable[[Any, str], Any]

_STATUSES: dict[str, tuple[type[BaseException], ...]] = {
    "PYTHON": (ExitingError,),
    "HANDLE": (HandleError,),
    "BUFFER": (ShortBufferError,),
    "CALLBACK": (CallbackError,),
    "CANCELLED": (CancelledError,),
    "DEVICE": (DeviceUnavailableError,),
    "MEMORY": (MemoryError, OutOfMemoryError),
    "FILE": (OSError,),
    "ARGUMENT": (TypeError, ValueError, LookupError, BufferError, OverflowError),
    "OPERATION": (BaseException,),
}


def connect(native: Any, digest: str, is_embedded: bool) -> None:
    """`runtime.c` calls this, with cffi's module. Every later release must keep the signature."""
    if digest != sources.digest():
        raise RuntimeError("the library was built by another release of ctorch")
    if hasattr(c, "lib"):
        raise RuntimeError("another copy of the library is in use in this process")
    c.ffi, c.lib = native.ffi, native.lib
    for function in EXPORTED:
        attach = c.ffi.def_extern(f"py_{function.__name__}", c.lib.CTORCH_ERROR_PYTHON)
        attach(_guarded(function))
    # Merely importing `signal` takes Ctrl-C away from a program that has not set a handler.
    if is_embedded and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _guarded(function: Callable[..., None]) -> Callable[..., int]:
    """`function` on C's arguments, with a status and a message in place of any exception."""
    hints = typing.get_type_hints(function)
    converters = [
        (name, not_null if annotation == "Out" else _converter(hints[name]))
        for name, annotation in function.__annotations__.items()
        if name != "return"
    ]

    def guarded(*arguments: Any) -> int:
        call = exiting.begin_call()
        try:
            pairs = zip(arguments, converters, strict=True)
            function(*[convert(argument, name) for argument, (name, convert) in pairs])
        except BaseException as error:
            message = f"ctorch_{function.__name__}: {_text_of(error)}"
            c.lib.ctorch_set_last_error(message.encode(errors="backslashreplace"))
            status = next(name for name, kinds in _STATUSES.items() if isinstance(error, kinds))
            return getattr(c.lib, f"CTORCH_ERROR_{status}")
        finally:
            exiting.notice_imports()
            del exiting.calls_under_way[call]
        return c.lib.CTORCH_OK

    return guarded


def _converter(hint: Any) -> Converter:
    if hint in (Any, int, float):
        return lambda value, name: value
    if hint is bool:
        return lambda value, name: bool(value)
    if hint is str:
        return text_at
    if hint is dtype:
        return dtype_of
    if optional := typing.get_args(hint):
        convert = _converter(optional[0])
        return lambda value, name: convert(value, name) if value else None
    return partial(held, hint)


def _text_of(error: BaseException) -> str:
    is_quoted = isinstance(error, KeyError) and error.args
    return str(error.args[0] if is_quoted else error) or type(error).__name__
