"""Forming process groups, and finding a rank's place in one."""

from __future__ import annotations

import atexit
import importlib.util
import math
import operator
import os
import sys
import warnings
from collections.abc import Iterable
from datetime import timedelta
from functools import cache
from typing import Any, TypeAlias

from ctorch.dispatch.devices import DeviceLike
from ctorch.distributed._job import Job
from ctorch.distributed._launcher import flush_output, notice_launcher, start_limit
from ctorch.distributed._process_group import ProcessGroup

# None stands for the world, and the integer is `GroupMember.NON_GROUP_MEMBER`.
Group: TypeAlias = ProcessGroup | int | None

_DEFAULT_TIMEOUT = timedelta(minutes=30)
_PYTORCH_BACKENDS = {"gloo", "xccl", "ucc"}

_subgroups: list[ProcessGroup] = []


@cache  # MPI can start only once in a process
def _started_world() -> ProcessGroup:
    job = Job()
    return ProcessGroup(job, job.everyone, range(job.size), math.inf)


class GroupMember:
    """`WORLD` is the group of all ranks, or None while there is none.

    `NON_GROUP_MEMBER` is what `new_group` gives the ranks that it leaves out.
    """

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


group = GroupMember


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

    MPI finds the ranks by itself, and the device chooses the backend: NCCL for CUDA tensors, and
    MPI for others. A third backend, or an address in `init_method`, gets a warning. `rank` and
    `world_size` must be MPI's. A collective waits for the others for `timeout`, 30 minutes by
    default. `device_id` is a speed hint.
    """
    if group.WORLD is not None:
        raise ValueError(
            "init_process_group: there is a process group already; call destroy_process_group first"
        )
    seconds = _seconds("init_process_group", timeout, _DEFAULT_TIMEOUT.total_seconds())
    unused = _unused_requests("init_process_group", backend, init_method)
    with start_limit(seconds):
        world = _started_world()
    job = world.job
    _check_place("world_size", world_size, job.size)
    _check_place("rank", rank, job.rank)
    _warn_of("init_process_group", unused, job)
    world.timeout = seconds
    os.environ.update(RANK=str(job.rank), WORLD_SIZE=str(job.size))
    os.environ.setdefault("LOCAL_RANK", str(job.local_rank))
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(job.local_size))
    group.WORLD = world


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: DeviceLike | int | None = None,
    sort_ranks: bool = True,
) -> Any:
    """Return a group of `ranks`, by default all. The others get `GroupMember.NON_GROUP_MEMBER`.

    Every rank must call this alike, or with `use_local_synchronization` only the members. They are
    numbered in ascending order, or without `sort_ranks` as given. `timeout` is the world's by
    default. `group_desc` is a label, and `device_id` a speed hint. `backend` is as in
    `init_process_group`, and `pg_options` is refused.
    """
    world = joined("new_group")
    job = world.job
    members = list(map(operator.index, world.members if ranks is None else ranks))
    if not members or len({*members}) < len(members) or not {*members} <= {*world.members}:
        raise ValueError(
            f"new_group: ranks must be different numbers from 0 to {job.size - 1}, got {members}"
        )
    if pg_options is not None:
        raise NotImplementedError("new_group: ctorch's backends have no pg_options; leave it out")
    members = sorted(members) if sort_ranks else members
    seconds = _seconds("new_group", timeout, world.timeout)
    _warn_of("new_group", _unused_requests("new_group", backend, None), job)
    job.check_caller("new_group")
    if not use_local_synchronization:
        world.run("new_group", f"ranks {members}")
    if job.rank not in members:
        return GroupMember.NON_GROUP_MEMBER
    world.drain()
    _subgroups[:] = [each for each in _subgroups if not (each.is_destroyed and each.release())]
    comm = job.everyone.Create_group(job.everyone.group.Incl(members))
    _subgroups.append(ProcessGroup(job, comm, members, seconds))
    return _subgroups[-1]


def destroy_process_group(group: Group = None) -> None:
    """Give up `group`, or by default all of them. It waits for no other rank."""
    if group == GroupMember.NON_GROUP_MEMBER:
        return
    given = joined("destroy_process_group", group)
    if given is not GroupMember.WORLD:
        given.is_destroyed = True
        return
    for each in _subgroups:
        each.is_destroyed = True
    GroupMember.WORLD = None


def get_backend(group: Group = None) -> str:
    """Always "mpi", which forms every group."""
    joined("get_backend", group)
    return "mpi"


def get_rank(group: Group = None) -> int:
    """The number of this process, from 0 to `get_world_size(group) - 1`; -1 outside the group."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else joined("get_rank", group).rank()


def get_world_size(group: Group = None) -> int:
    """The number of processes in the group; -1 outside it."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else joined("get_world_size", group).size()


def get_process_group_ranks(group: Group) -> list[int]:
    """The ranks that the group's members have in the world."""
    return list(joined("get_process_group_ranks", group).members)


def get_group_rank(group: Group, global_rank: int) -> int:
    """The number within `group` of the world's rank `global_rank`."""
    return peer("get_group_rank", joined("get_group_rank", group), "rank", global_rank, None)


def get_global_rank(group: Group, group_rank: int) -> int:
    """The rank in the world of the group's member number `group_rank`."""
    given = joined("get_global_rank", group)
    return given.members[peer("get_global_rank", given, "rank", None, group_rank)]


def joined(caller: str, given: Group = None) -> ProcessGroup:
    """The group that `given` stands for, of which this rank must be a member."""
    if group.WORLD is None:
        raise ValueError(
            f"{caller}: there is no process group; call ctorch.distributed.init_process_group first"
        )
    if given is None:
        return group.WORLD
    if not isinstance(given, ProcessGroup):
        if given == GroupMember.NON_GROUP_MEMBER:
            raise ValueError(f"{caller}: rank {group.WORLD.rank()} is not in the group")
        raise ValueError(f"{caller}: the group must be None or come from new_group, got {given!r}")
    if given.is_destroyed:
        raise ValueError(f"{caller}: the group has been destroyed; make another with new_group")
    return given


def has_peers(given: ProcessGroup | None) -> bool:
    """Whether `given`, or else the world, still exists and has other ranks."""
    chosen = group.WORLD and (given or group.WORLD)
    return chosen is not None and not chosen.is_destroyed and chosen.size() > 1


def membership(caller: str, given: Group) -> ProcessGroup | None:
    """`joined`, except that a rank outside the group gets a warning and None, as in PyTorch."""
    if given != GroupMember.NON_GROUP_MEMBER:
        return joined(caller, given)
    warnings.warn(
        f"{caller}: rank {get_rank()} does not belong to the group, so this does nothing",
        stacklevel=3,
    )
    return None


def peer(
    caller: str,
    group: ProcessGroup,
    name: str,
    in_world: int | None,
    in_group: int | None,
    default: int | None = None,
) -> int:
    """The number within `group` of the rank that the argument `name`, or group_`name`, gives."""
    if in_group is None and in_world is None:
        in_world = default
    if (in_group is None) == (in_world is None):
        raise ValueError(f"{caller}: give either {name} or group_{name}")
    given, ranks = (
        (in_world, group.members) if in_group is None else (in_group, range(group.size()))
    )
    if given is None or given not in ranks:
        raise ValueError(f"{caller}: there is no rank {given!r} among {list(ranks)}")
    return ranks.index(given)


def watch_launcher() -> None:
    """Under `mpiexec`, see that this rank cannot leave the others waiting for it to start."""
    if notice_launcher() and is_available():
        atexit.register(_start_only_to_leave, os.getpid())


def _start_only_to_leave(pid: int) -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    has_started = _started_world.cache_info().currsize or (mpi is not None and mpi.Is_finalized())
    if os.getpid() == pid and not has_started:
        flush_output()
        with start_limit(_DEFAULT_TIMEOUT.total_seconds()):
            job = _started_world().job
        atexit.unregister(job.leave)
        job.leave()


def _seconds(caller: str, timeout: timedelta | None, default: float) -> float:
    if not isinstance(timeout, timedelta | None):
        raise TypeError(f"{caller}: timeout must be a timedelta, got {timeout!r}")
    return default if timeout is None else timeout.total_seconds()


def _warn_of(caller: str, unused: str, job: Job) -> None:
    if unused and job.rank == 0:
        warnings.warn(
            f"{caller}: running on MPI instead of {unused}. Leave that out to silence this",
            stacklevel=3,
        )


def _unused_requests(caller: str, backend: str | None, init_method: str | None) -> str:
    # PyTorch also takes one backend per device type, as in "cpu:gloo,cuda:nccl".
    names = {part.rpartition(":")[2] for part in str(backend or "mpi").lower().split(",")}
    names -= {"mpi", "nccl"}
    if not names <= _PYTORCH_BACKENDS:
        raise ValueError(f'{caller}: unknown backend {backend!r}; use "mpi" or "nccl"')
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
