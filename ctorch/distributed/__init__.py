"""Collectives among the processes that `mpiexec` started, under PyTorch's names."""

from ctorch.distributed._collectives import (
    ReduceOp,
    Work,
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    reduce,
)
from ctorch.distributed._group import (
    destroy_process_group,
    get_backend,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_initialized,
)
from ctorch.distributed._group import watch_launcher as _watch_launcher

__all__ = [
    "is_available",
    "init_process_group",
    "destroy_process_group",
    "is_initialized",
    "get_backend",
    "get_rank",
    "get_world_size",
    "group",
    "ReduceOp",
    "Work",
    "all_reduce",
    "reduce",
    "broadcast",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "broadcast_object_list",
    "barrier",
]

_watch_launcher()
