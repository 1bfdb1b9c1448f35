"""Getting at OpenVINO without telemetry, and calling it without endangering the process."""

from __future__ import annotations

import os
import re
import sys
import threading
from functools import cache
from typing import Any

from ctorch.dispatch import DeviceUnavailableError

_CONVERTER = "openvino.tools.ovc"
_importing = threading.Lock()


@cache
def openvino() -> Any:
    """The `openvino` module, less the model converter, whose import is what sends telemetry."""
    with _importing:
        hidden = _CONVERTER not in sys.modules and "openvino" not in sys.modules
        if hidden:
            sys.modules[_CONVERTER] = None  # type: ignore[assignment]
        try:
            import openvino as module
        except (ImportError, OSError) as error:
            raise DeviceUnavailableError(
                f"OpenVINO cannot be imported ({error}); run: pip install 'openvino>=2026.5.1'"
            ) from error
        finally:
            if hidden:
                del sys.modules[_CONVERTER]
    return module


@cache
def core() -> Any:
    """The one `openvino.Core`."""
    made = openvino().Core()
    made.set_property({"ENABLE_MMAP": False})  # or overwriting a model's file would crash its users
    return made


def reason(error: BaseException) -> str:
    """What an error of OpenVINO's says, without the trail through its source files."""
    text = re.sub(
        r"(Exception from|Check '.*' failed at) \S+:\d+:|Caught exception:", "", str(error)
    )
    return " ".join(text.split()).rstrip(".")


class _Gate:
    """Surrounds the calls that release the GIL, which two states of a process cannot survive.

    A daemon thread that returns from one while Python shuts down aborts the process. So the exit
    waits for the calls under way, and threads that come later sleep until the end. And a forked
    child has none of OpenVINO's threads, so it would wait for ever.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a finalizer may run while it is held
        self._emptied = threading.Condition(self._lock)
        self._inside: list[int] = []
        self._exiting_thread: int | None = None
        self._process: int | None = None

    @property
    def is_forked(self) -> bool:
        return self._process not in (None, os.getpid())

    def __enter__(self) -> None:
        if self.is_forked:
            raise RuntimeError(
                "OpenVINO cannot run in a process forked from one that has used it; "
                "start the process with multiprocessing's 'spawn' method"
            )
        thread = threading.get_ident()
        with self._lock:
            self._process = self._process or os.getpid()
            if self._exiting_thread in (None, thread) or thread in self._inside:
                self._inside.append(thread)
                return
        threading.Event().wait()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside.remove(threading.get_ident())
            if self._exiting_thread is not None:
                self._emptied.notify()

    def close(self) -> None:
        if not self.is_forked:
            with self._lock:
                self._exiting_thread = threading.get_ident()
                self._emptied.wait_for(lambda: not self._inside)


gate = _Gate()
