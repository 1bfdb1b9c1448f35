"""Launching kernels in order, and compiling the new ones together.

A compiler's start costs more than a small kernel does. So the launch of a kernel that is not yet
loaded is held back, and so is all that follows it, until someone needs a result. One program then
has every kernel that is missing. On disk, each kernel's entry names the program that holds it.
"""

from __future__ import annotations

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.dispatch.contract import PluginError
from ctorch.dispatch.forking import hold_across_fork
from ctorch.dispatch.kernel_cache import KernelCache

if TYPE_CHECKING:
    from ctorch.dispatch.source.backend import SourceBackend

# The host gets no further ahead of the device than this, since queued work keeps its memory.
_MOST_QUEUED = 2048


class Source(NamedTuple):
    """The text of one kernel. Its name ends in a hash of that."""

    name: str
    text: str


class Queue:
    """The one way to a device's driver. Whoever calls the driver holds `lock`."""

    def __init__(self, driver: SourceBackend, name: str, header: str, compiler: str) -> None:
        self.driver = driver
        self.lock = threading.RLock()
        self._header = header
        self._environment = digest(f"{compiler}\n{header}")
        self._cache = KernelCache(name, f"{name} kernels")
        self._programs: dict[str, Callable[[str], Any]] = {}
        self._kernels: dict[str, Any] = {}
        self._missing: dict[str, str] = {}
        self._held: deque[Callable[[], None]] = deque()
        self._queued = 0
        hold_across_fork(self.lock)

    def launch(self, source: Source, count: int, buffers: Sequence[Any]) -> None:
        name = source.name
        with self.lock:
            if name in self._kernels and not self._held:
                self.driver.launch(self._kernels[name], count, buffers)
            else:
                if name not in self._kernels:
                    self._missing[name] = source.text
                self._held.append(lambda: self.driver.launch(self._kernels[name], count, buffers))
            self._queued += 1
            if self._queued > _MOST_QUEUED:
                self.wait()

    def free(self, buffer: Any) -> None:
        with self.lock:
            if self._held:
                self._held.append(lambda: self.driver.free(buffer))
            else:
                self.driver.free(buffer)

    def flush(self) -> None:
        """Hand all that is held to the driver."""
        with self.lock:
            if self._missing:
                self._load_missing()
            while self._held:
                self._held.popleft()()

    def wait(self) -> None:
        """Return once all work is done."""
        with self.lock:
            self.flush()
            self.driver.wait()
            self._queued = 0

    def _load_missing(self) -> None:
        try:
            if names := [name for name in self._missing if not self._load_from_cache(name)]:
                self._compile(names)
        except Exception as error:  # After an interrupt the work stays held, and is tried again.
            names = [name for name in self._missing if name not in self._kernels]
            self._missing.clear()
            self._held.clear()
            raise PluginError(
                f"the device could not build the kernels {', '.join(names)}, so the ops since the "
                f"first of them have not run, and their results are unset. It said: {error}"
            ) from error
        self._missing.clear()

    def _load_from_cache(self, name: str) -> bool:
        entry = self._cache.find(f"{self._environment} kernel {name}")
        if entry is None:
            return False
        program = entry.decode()
        if program not in self._programs:
            if (code := self._cache.find(program)) is None:
                return False
            self._programs[program] = self.driver.load(code)
        self._kernels[name] = self._programs[program](name)
        return True

    def _compile(self, names: list[str]) -> None:
        text = "\n".join([self._header, *(self._missing[name] for name in names)])
        program = f"{self._environment} program {digest(text)}"
        code = self._cache.fetch(program, lambda: self.driver.compile(text))
        self._programs[program] = kernel_named = self.driver.load(code)
        for name in names:
            self._kernels[name] = kernel_named(name)
            self._cache.replace(f"{self._environment} kernel {name}", program.encode)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
