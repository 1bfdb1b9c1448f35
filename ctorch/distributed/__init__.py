"""Collectives among the processes that `mpiexec` started, under PyTorch's names.

Every rank of a `group` must make the same collective calls in the same order. The group comes from
`new_group`, and None is the world. `src` and `dst` are ranks in the world; `group_src` and
`group_dst` give the number within the group instead. With `async_op` a call returns a `Work` at
once, and otherwise None when it is done.
"""

from ctorch.distributed import optim
from ctorch.distributed._collectives import (
    ReduceOp,
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    barrier,
    broadcast,
    gather,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
)
from ctorch.distributed._group import (
    GroupMember,
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_initialized,
    new_group,
)
from ctorch.distributed._group import watch_launcher as _watch_launcher
from ctorch.distributed._messages import irecv, isend, recv, send
from ctorch.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    scatter_object_list,
)
from ctorch.distributed._process_group import ProcessGroup
from ctorch.distributed._work import Work

__all__ = [
    "ReduceOp",
    "all_gather",
    "all_gather_into_tensor",
    "all_reduce",
    "barrier",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "scatter",
    "GroupMember",
    "destroy_process_group",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_initialized",
    "new_group",
    "irecv",
    "isend",
    "recv",
    "send",
    "all_gather_object",
    "broadcast_object_list",
    "gather_object",
    "scatter_object_list",
    "ProcessGroup",
    "Work",
    "all_gather_single",
    "reduce_scatter_single",
    "optim",
]

all_gather_single = all_gather_into_tensor
reduce_scatter_single = reduce_scatter_tensor

_watch_launcher()
