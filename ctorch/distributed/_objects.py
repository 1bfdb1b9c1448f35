"""The collectives on Python objects.

Each pickles before it meets the others, so that a failure leaves no rank waiting inside MPI.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from ctorch.dispatch.devices import DeviceLike
from ctorch.distributed._collectives import check_places, is_root_with
from ctorch.distributed._group import Group, membership, peer
from ctorch.distributed._process_group import ProcessGroup


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill `object_list`, which has a place for each rank, with the ranks' picklable `obj`."""
    if ours := membership("all_gather_object", group):
        check_places("all_gather_object", "object_list", object_list, ours)
        object_list[:] = gather_objects_as("all_gather_object", obj, ours)


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """Fill `object_gather_list`, which only rank `dst` (by default 0) gives, with each `obj`.

    The list has a place for each rank. `group` and `group_dst` are as in `reduce`.
    """
    caller, name = "gather_object", "object_gather_list"
    if ours := membership(caller, group):
        root = peer(caller, ours, "dst", dst, group_dst, default=0)
        if is_root_with(caller, name, object_gather_list, ours, root):
            check_places(caller, name, object_gather_list, ours)
        gathered = gather_objects_as(caller, obj, ours, root)
        if object_gather_list:
            object_gather_list[:] = gathered


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: DeviceLike | None = None,
    group_src: int | None = None,
) -> None:
    """Fill `object_list` with those of rank `src`, by default 0. `device` is a speed hint.

    The objects are pickled, and the list must be equally long on every rank. `group` and
    `group_src` are as in `broadcast`.
    """
    caller = "broadcast_object_list"
    if ours := membership(caller, group):
        root = peer(caller, ours, "src", src, group_src, default=0)
        pickled = pickle.dumps(object_list) if ours.rank() == root else None
        details = f"{len(object_list)} from rank {ours.members[root]}"
        received = ours.run(caller, details, lambda: _unlimited(ours).bcast(pickled, root))
        if ours.rank() != root:
            object_list[:] = pickle.loads(received)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    """Give each rank its own object from rank `src`, by default 0.

    There, `scatter_object_input_list` has a picklable object for each rank. It arrives as the first
    item of `scatter_object_output_list`, for which `[None]` will do. `group` and `group_src` are as
    in `broadcast`.
    """
    caller = "scatter_object_list"
    if not (ours := membership(caller, group)):
        return
    if not scatter_object_output_list:
        raise ValueError(f"{caller}: scatter_object_output_list needs a place; pass [None]")
    root, pickled = peer(caller, ours, "src", src, group_src, default=0), None
    if ours.rank() == root:
        check_places(caller, "scatter_object_input_list", scatter_object_input_list, ours)
        pickled = list(map(pickle.dumps, scatter_object_input_list or ()))
    details = f"from rank {ours.members[root]}"
    received = ours.run(caller, details, lambda: _unlimited(ours).scatter(pickled, root))
    scatter_object_output_list[0] = pickle.loads(received)


def gather_objects_as(
    caller: str, value: Any, group: ProcessGroup, root: int | None = None
) -> list[Any]:
    """Each rank's `value`. With a `root`, the group's other ranks get an empty list."""
    pickled, comm = pickle.dumps(value), _unlimited(group)
    if root is None:
        gathered = group.run(caller, "", lambda: comm.allgather(pickled))
    else:
        details = f"to rank {group.members[root]}"
        gathered = group.run(caller, details, lambda: comm.gather(pickled, root))
    return list(map(pickle.loads, gathered or ()))


def _unlimited(group: ProcessGroup) -> Any:
    """The communicator, in the form that also takes objects of 2 GiB and more."""
    from mpi4py.util import pkl5

    return pkl5.Intracomm(group.comm)
