"""The process group. There is one, and it holds every rank of the job."""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
import warnings
from datetime import timedelta
from functools import cache

from ctorch.dispatch.devices import DeviceLike
from ctorch.distributed._job import Job
from ctorch.distributed._launcher import flush_output, notice_launcher, start_limit

_DEFAULT_TIMEOUT = timedelta(minutes=30)
_PYTORCH_BACKENDS = {"gloo", "nccl", "xccl", "ucc"}

_started_job = cache(Job)  # MPI can start only once in a process


class group:
    """`WORLD` is the process group, or None while there is none. There are no subgroups."""

    WORLD: Job | None = None


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether there is a process group."""
    return group.WORLD is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: DeviceLike | int | None = None,
) -> None:
    """Form the group of all processes that `mpiexec` started; without it, a group of one.

    MPI is the only backend, and finds the ranks by itself: another of PyTorch's, or an address in
    `init_method`, gets a warning. `rank` and `world_size` must be MPI's. A collective waits for the
    others for `timeout`, 30 minutes by default. `device_id` is a speed hint.
    """
    if group.WORLD is not None:
        raise ValueError(
            "init_process_group: there is a process group already; call destroy_process_group first"
        )
    timeout = _DEFAULT_TIMEOUT if timeout is None else timeout
    if not isinstance(timeout, timedelta):
        raise TypeError(f"init_process_group: timeout must be a timedelta, got {timeout!r}")
    unused = _unused_requests(backend, init_method)
    with start_limit(timeout.total_seconds()):
        job = _started_job()
    _check_place("world_size", world_size, job.size)
    _check_place("rank", rank, job.rank)
    if unused and job.rank == 0:
        warnings.warn(
            f"init_process_group: running on MPI, ctorch's only backend, instead of {unused}. "
            "Leave that out to silence this",
            stacklevel=2,
        )
    job.timeout = timeout.total_seconds()
    os.environ.update(RANK=str(job.rank), WORLD_SIZE=str(job.size))
    os.environ.setdefault("LOCAL_RANK", str(job.local_rank))
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(job.local_size))
    group.WORLD = job


def destroy_process_group(group: Job | None = None) -> None:
    """Give up the process group. It waits for no other rank, and a new one can be formed."""
    joined("destroy_process_group", group)
    _forget()


def get_backend(group: Job | None = None) -> str:
    """Always "mpi"."""
    joined("get_backend", group)
    return "mpi"


def get_rank(group: Job | None = None) -> int:
    """The number of this process, from 0 to `get_world_size() - 1`."""
    return joined("get_rank", group).rank


def get_world_size(group: Job | None = None) -> int:
    """The number of processes."""
    return joined("get_world_size", group).size


def joined(caller: str, given: Job | None = None) -> Job:
    """The job behind the process group, which must exist."""
    if group.WORLD is None:
        raise ValueError(
            f"{caller}: there is no process group; call ctorch.distributed.init_process_group first"
        )
    if given is not None and given is not group.WORLD:
        raise ValueError(f"{caller}: the group must be None or group.WORLD, got {given!r}")
    return group.WORLD


def watch_launcher() -> None:
    """Under `mpiexec`, see that this rank cannot leave the others waiting for it to start."""
    if notice_launcher() and is_available():
        atexit.register(_start_only_to_leave, os.getpid())


def _start_only_to_leave(pid: int) -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    has_started = _started_job.cache_info().currsize or (mpi is not None and mpi.Is_finalized())
    if os.getpid() == pid and not has_started:
        flush_output()
        with start_limit(_DEFAULT_TIMEOUT.total_seconds()):
            job = _started_job()
        atexit.unregister(job.leave)
        job.leave()


def _forget() -> None:
    group.WORLD = None


def _unused_requests(backend: str | None, init_method: str | None) -> str:
    # PyTorch also takes one backend per device type, as in "cpu:gloo,cuda:nccl".
    names = {part.rpartition(":")[2] for part in str(backend or "mpi").lower().split(",")} - {"mpi"}
    if not names <= _PYTORCH_BACKENDS:
        raise ValueError(f'init_process_group: unknown backend {backend!r}; use "mpi"')
    unused = [f"backend={backend!r}"] if names else []
    if init_method not in (None, "env://"):
        unused.append(f"init_method={init_method!r}")
    return " and ".join(unused)


def _check_place(name: str, given: int, actual: int) -> None:
    claims = {name: str(given), name.upper(): os.environ.get(name.upper(), "-1")}
    for source, claim in claims.items():
        if claim not in ("-1", str(actual)):
            raise RuntimeError(
                f"init_process_group: {source} is {claim}, but MPI says {actual}. Start the ranks "
                "with `mpiexec -n N python script.py`, not with torchrun or multiprocessing, and "
                "use the mpiexec of the MPI library that mpi4py loads"
            )
