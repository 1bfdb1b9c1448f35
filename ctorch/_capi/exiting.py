"""Staying usable in the program's exit handlers.

At exit, C tears down compilers and model runtimes that were loaded after a handler was registered,
and only then runs that handler. Ours is registered again after each load, so it comes before both.
It then waits for the calls that other threads are in, since those may be compiling.

After the last handler, libraries' destructors run, and OpenBLAS's never ends if a product is under
way. So from then on, a call from another thread waits for the process to end.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
from typing import Any, cast

from ctorch._capi.boundary import ExitingError, Function, c, exported, owned
from ctorch.dispatch import registry
from ctorch.dispatch.loader import installed_plugins
from ctorch.frontend.core.defaults import HOST
from ctorch.npu import CompiledModel, Request

_LONGEST_WAIT_SECONDS = 30  # a call may be stuck in the program's own callback
_POLL_SECONDS = 0.005

calls_under_way: dict[object, int] = {}  # the thread of each
_has_begun = threading.Event()
_for_ever = contextlib.ExitStack()
_never_destroyed: list[CompiledModel | Request] = []
_module_count = 0
_last_thread: int | None = None  # the one that may still call


def begin_call() -> object:
    """Add a call to `calls_under_way`, and return its key."""
    call, thread = object(), threading.get_ident()
    calls_under_way[call] = thread
    # A call from a callback goes on, because the exit is waiting for the one around it.
    if _last_thread not in (None, thread) and [*calls_under_way.copy().values()].count(thread) == 1:
        del calls_under_way[call]
        threading.Event().wait()
    return call


def notice_imports() -> None:
    """Get ahead of whatever the last call loaded."""
    global _module_count
    if _module_count != len(sys.modules):
        _module_count = len(sys.modules)
        c.lib.register_exit_handler()


def before_exit_only(function: Function) -> Function:
    """For a function that needs a model's runtime."""

    @functools.wraps(function)
    def checked(*arguments: Any) -> None:
        if _has_begun.is_set():
            raise ExitingError("the program is exiting, and the model's runtime has stopped")
        function(*arguments)

    return cast(Function, checked)


@exported
def prepare_for_exit() -> None:
    """Not in the header: it is the handler of `runtime.c`."""
    if _has_begun.is_set():
        return
    _has_begun.set()
    # A plugin laid over a device may compile kernels on first use, and the device works without.
    registry.plugins_for(HOST.type)  # which another thread may be loading
    plugins = [each.plugin for each in installed_plugins() if each.plugin]
    _for_ever.enter_context(registry.without(*(each.name for each in plugins if not each.backend)))
    for value in list(owned.values()):
        if isinstance(value, Request):
            value.cancel()
        if isinstance(value, CompiledModel | Request):
            _never_destroyed.append(value)
    _wait_for_other_threads()


@exported
def stop_other_threads() -> None:
    """Not in the header: it is the destructor of `runtime.c`."""
    global _last_thread
    _last_thread = threading.get_ident()
    _wait_for_other_threads()


def _wait_for_other_threads() -> None:
    ours = threading.get_ident()
    others = {call for call, thread in calls_under_way.copy().items() if thread != ours}
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while not others.isdisjoint(calls_under_way.copy()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
