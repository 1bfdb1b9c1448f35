"""Calls that run later, and so must not read their caller's memory."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

from ctorch.dispatch import HostArray
from ctorch.dispatch.inference import Executable
from ctorch.npu._ports import host_array

Job: TypeAlias = Callable[[], Any]


def snapshot(caller: str, executable: Executable, values: Sequence[Any]) -> list[HostArray]:
    """A copy of the value for each input."""
    if executable.written_inputs:
        name = executable.inputs[executable.written_inputs[0]].name
        raise RuntimeError(
            f"{caller}: the model writes to its argument {name!r}, but this runs on a copy. Call "
            "the model itself, lend the tensor to a request, or make it a buffer of the module"
        )
    pairs = zip(executable.inputs, values, strict=True)
    return [host_array(caller, port, value).copy() for port, value in pairs]


def awaiting(
    prepare: Callable[[], Job], enqueue: Callable[[Job], Future[Any]] | None = None
) -> Coroutine[Any, Any, Any]:
    """Prepare a job now, and give the coroutine that runs it, or raises what preparing did.

    An `async def` alone would not prepare until its task began. Without `enqueue`, the job runs
    on a thread of the event loop's, and a cancel waits for it.
    """
    try:
        job = prepare()
    except Exception as error:
        return _raising(error)
    return _running(job, enqueue)


async def _raising(error: Exception) -> None:
    raise error


async def _running(job: Job, enqueue: Callable[[Job], Future[Any]] | None) -> Any:
    import asyncio  # late: it is slow to import, and whoever awaits this has done so

    if enqueue is not None:
        return await asyncio.wrap_future(enqueue(job))
    future = asyncio.get_running_loop().run_in_executor(None, job)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise
