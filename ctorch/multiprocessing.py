"""Python's `multiprocessing`, with which host tensors move to shared memory as they are passed."""

from __future__ import annotations

import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import (
    Array,
    AuthenticationError,
    Barrier,
    BoundedSemaphore,
    BufferTooShort,
    Condition,
    Event,
    JoinableQueue,
    Lock,
    Manager,
    Pipe,
    Pool,
    Process,
    ProcessError,
    Queue,
    RawArray,
    RawValue,
    RLock,
    Semaphore,
    SimpleQueue,
    TimeoutError,
    Value,
    active_children,
    allow_connection_pickling,
    cpu_count,
    current_process,
    freeze_support,
    get_all_start_methods,
    get_context,
    get_logger,
    get_start_method,
    log_to_stderr,
    parent_process,
    set_executable,
    set_forkserver_preload,
    set_start_method,
)
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any

from ctorch.frontend.tensor.sharing import pass_by_reference

__all__ = [
    "Array",
    "AuthenticationError",
    "Barrier",
    "BoundedSemaphore",
    "BufferTooShort",
    "Condition",
    "Event",
    "JoinableQueue",
    "Lock",
    "Manager",
    "Pipe",
    "Pool",
    "Process",
    "ProcessContext",
    "ProcessError",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "Queue",
    "RLock",
    "RawArray",
    "RawValue",
    "Semaphore",
    "SimpleQueue",
    "TimeoutError",
    "Value",
    "active_children",
    "allow_connection_pickling",
    "cpu_count",
    "current_process",
    "freeze_support",
    "get_all_sharing_strategies",
    "get_all_start_methods",
    "get_context",
    "get_logger",
    "get_sharing_strategy",
    "get_start_method",
    "log_to_stderr",
    "parent_process",
    "set_executable",
    "set_forkserver_preload",
    "set_sharing_strategy",
    "set_start_method",
    "spawn",
    "start_processes",
]

_GRACE_SECONDS = 30  # between asking a process to end and killing it

pass_by_reference()


def get_all_sharing_strategies() -> set[str]:
    """Return the names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """Return how shared memory is passed on, which is always as a file descriptor."""
    return "file_descriptor"


def set_sharing_strategy(new_strategy: str) -> None:
    """Take "file_system" to mean what it is used for: room for many shared tensors at once."""
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"set_sharing_strategy: there is no strategy {new_strategy!r}")
    if new_strategy == "file_system" and sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class ProcessException(Exception):
    """A process of `spawn` failed. It was number `error_index`, with the id `error_pid`."""

    def __init__(self, msg: str, error_index: int, error_pid: int | None) -> None:
        super().__init__(msg, error_index, error_pid)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    """A process of `spawn` raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """A process of `spawn` ended with `exit_code`, which is negative for a signal."""

    exit_code: int
    signal_name: str | None


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: list[BaseProcess], reports: list[Connection]) -> None:
        self.processes = processes
        self._reports = reports
        self._running = {each.sentinel: index for index, each in enumerate(processes)}

    def pids(self) -> list[int | None]:
        """Return the ids of the processes."""
        return [each.pid for each in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait until a process ends, and return whether all have.

        If it failed, end the others after `grace_period` seconds, and raise its error.
        """
        # A long traceback fills its pipe, so a process may not end until that is read.
        waiting: dict[Any, int] = {self._reports[index]: index for index in self._running.values()}
        waiting |= self._running
        ready = wait(list(waiting), timeout) if waiting else []
        for index in sorted({waiting[each] for each in ready}):
            process, report = self.processes[index], _read(self._reports[index])
            process.join(_GRACE_SECONDS if report else None)
            del self._running[process.sentinel]
            if report or process.exitcode:
                self._end_all(grace_period or 0)
                raise _failure(index, process, report)
        return not self._running

    def _end_all(self, grace_period: float) -> None:
        for seconds, end in (
            (grace_period, BaseProcess.terminate),
            (_GRACE_SECONDS, BaseProcess.kill),
        ):
            deadline = monotonic() + seconds
            for process in self.processes:
                process.join(max(deadline - monotonic(), 0))
            for process in self.processes:
                end(process)
        for process in self.processes:
            process.join()
        self._running.clear()


def _read(report: Connection) -> str:
    with report:
        try:
            return str(report.recv()) if report.poll() else ""
        except (EOFError, BrokenPipeError):  # the second is Windows' word for it
            return ""


def _failure(index: int, process: BaseProcess, report: str) -> ProcessException:
    if report:
        return ProcessRaisedException(f"process {index} raised:\n{report}", index, process.pid)
    code = process.exitcode or 0
    name = signal.Signals(-code).name if -code in list(signal.Signals) else None
    cause = f"signal {name}" if name else f"exit code {code}"
    error = ProcessExitedException(f"process {index} terminated with {cause}", index, process.pid)
    error.exit_code, error.signal_name = code, name
    return error


def _run(fn: Callable[..., object], index: int, args: Sequence[Any], report: Connection) -> None:
    try:
        fn(index, *args)
    except KeyboardInterrupt:
        pass  # the parent has it too
    except Exception:
        report.send(traceback.format_exc())
        sys.exit(1)


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Run `fn(index, *args)` in each of `nprocs` new processes.

    With `join`, wait for them all and raise the first failure. Otherwise return their context.
    """
    context: Any = get_context(start_method)
    processes, reports = [], []
    for index in range(nprocs):
        report, sending = context.Pipe(duplex=False)
        with sending:
            process = context.Process(target=_run, args=(fn, index, args, sending), daemon=daemon)
            process.start()
        processes.append(process)
        reports.append(report)
    started = ProcessContext(processes, reports)
    while join and not started.join():
        pass
    return None if join else started


start_processes = spawn
