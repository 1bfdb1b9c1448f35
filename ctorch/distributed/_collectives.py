"""The collectives. MPI works in place on dense host memory, and on a host copy of any other."""

from __future__ import annotations

import enum
import pickle
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, bool_, dtype, uint8
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.distributed._group import joined
from ctorch.distributed._job import Job
from ctorch.frontend.calling.mutation import check_write
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_numpy, values_of


class ReduceOp(enum.Enum):
    """How the ranks' values combine. `AVG` is for floats; the bitwise ones are for the rest."""

    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PRODUCT"
    MIN = "MIN"
    MAX = "MAX"
    BAND = "BAND"
    BOR = "BOR"
    BXOR = "BXOR"


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch's class of the members

_BITWISE = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
_MPI_NAMES = {ReduceOp.AVG: "SUM", ReduceOp.PRODUCT: "PROD"}


class Work:
    """The handle that a collective returns with `async_op=True`. It has already finished."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        """True, at once."""
        return True

    def is_completed(self) -> bool:
        """True."""
        return True


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Job | None = None, async_op: bool = False
) -> Work | None:
    """Replace `tensor` on every rank with the combination of all. Half types add in float32."""
    reduce_as("all_reduce", tensor, op, joined("all_reduce", group))
    return _work(async_op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: Job | None = None,
    async_op: bool = False,
) -> Work | None:
    """Combine every rank's tensor into that of rank `dst`. The others stay as they are."""
    job = _with_rank("reduce", group, dst)
    kept = tensor if job.rank == dst else _detached("reduce", tensor).clone()
    reduce_as(f"reduce to rank {dst}", kept, op, job)
    return _work(async_op)


def broadcast(
    tensor: Tensor, src: int, group: Job | None = None, async_op: bool = False
) -> Work | None:
    """Copy rank `src`'s `tensor` into that of every other rank."""
    broadcast_as("broadcast", tensor, src, _with_rank("broadcast", group, src))
    return _work(async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Job | None = None, async_op: bool = False
) -> Work | None:
    """Fill `tensor_list`, which has a tensor like `tensor` for each rank, with the ranks' own."""
    job = joined("all_gather", group)
    _check_length("all_gather", "tensor_list", tensor_list, job)
    targets = [_target("all_gather", each) for each in tensor_list]
    expected = _outline(_detached("all_gather", tensor))
    for position, found in enumerate(map(_outline, targets)):
        if found != expected:
            raise ValueError(
                f"all_gather: tensor_list[{position}] is {found}, and the tensor is {expected}. "
                "They must match; all_gather_object takes any sizes"
            )
    for target, values in zip(targets, _gathered("all_gather", tensor, job), strict=True):
        target.copy_(values)
    return _work(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Job | None = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with the ranks' inputs, joined or stacked along dimension 0."""
    caller = "all_gather_into_tensor"
    job = joined(caller, group)
    target, source = _target(caller, output_tensor), _detached(caller, input_tensor)
    if target.dtype is not source.dtype or target.numel() != job.size * source.numel():
        raise RuntimeError(
            f"{caller}: the output is {_outline(target)}, and must hold {job.size} inputs of "
            f"{_outline(source)}"
        )
    target.copy_(_gathered(caller, source, job).view(target.shape))
    return _work(async_op)


def all_gather_object(object_list: list[Any], obj: Any, group: Job | None = None) -> None:
    """Fill `object_list`, which has a place for each rank, with the ranks' picklable `obj`."""
    job = joined("all_gather_object", group)
    _check_length("all_gather_object", "object_list", object_list, job)
    object_list[:] = gather_objects_as("all_gather_object", obj, job)


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: Job | None = None, device: DeviceLike | None = None
) -> None:
    """Fill `object_list` with rank `src`'s picklable objects. `device` is a speed hint."""
    job = _with_rank("broadcast_object_list", group, src)
    pickled = pickle.dumps(object_list) if job.rank == src else None
    with job.collective("broadcast_object_list", f"{len(object_list)} from rank {src}") as ranks:
        received = ranks.bcast(pickled, src)
    if job.rank != src:
        object_list[:] = pickle.loads(received)


def barrier(
    group: Job | None = None, async_op: bool = False, device_ids: Sequence[int] | None = None
) -> Work | None:
    """Wait until every rank has called this. `device_ids` is a speed hint."""
    with joined("barrier", group).collective("barrier"):
        return _work(async_op)


def reduce_as(caller: str, tensor: Tensor, op: ReduceOp, job: Job) -> None:
    """Run `all_reduce`, and name `caller` in its errors."""
    target = _target(caller, tensor)
    element = target.dtype
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{caller}: op must be a ReduceOp, got {op!r}")
    if op in (_BITWISE if element.is_differentiable else (ReduceOp.AVG,)):
        raise RuntimeError(f"{caller}: {op} does not apply to {element.name}; convert the tensor")
    # As bytes, a sum of 256 True values would wrap around to False.
    mpi_name = "MAX" if element is bool_ and op is ReduceOp.SUM else _MPI_NAMES.get(op, op.name)
    staged = _staged(target, uint8 if element is bool_ else accumulation_dtype(element))
    with job.collective(caller, f"{op.name} of {_outline(target)}") as ranks:
        ranks.Allreduce(job.mpi.IN_PLACE, values_of(staged), getattr(job.mpi, mpi_name))
    if op is ReduceOp.AVG:
        staged.div_(job.size)
    _write_back(target, staged)


def broadcast_as(caller: str, tensor: Tensor, source: int, job: Job) -> None:
    """Run `broadcast`, and name `caller` in its errors."""
    own = _detached(caller, tensor) if job.rank == source else _target(caller, tensor)
    staged = _staged(own, own.dtype)
    with job.collective(caller, f"{_outline(own)} from rank {source}") as ranks:
        ranks.Bcast(_bytes_of(values_of(staged)), source)
    if job.rank != source:
        _write_back(own, staged)


def gather_objects_as(caller: str, value: Any, job: Job) -> list[Any]:
    """Each rank's `value`."""
    pickled = pickle.dumps(value)  # first, so that a failure leaves no rank waiting inside MPI
    with job.collective(caller) as ranks:
        gathered = ranks.allgather(pickled)
    return list(map(pickle.loads, gathered))


def _gathered(caller: str, tensor: Tensor, job: Job) -> Tensor:
    ours = values_of(_staged(tensor.detach(), tensor.dtype))
    theirs = np.empty((job.size, *ours.shape), ours.dtype)
    with job.collective(caller, _outline(tensor)) as ranks:
        ranks.Allgather(_bytes_of(ours), _bytes_of(theirs))
    return from_numpy(theirs)


def _detached(caller: str, tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"{caller}: expected a tensor, got {type(tensor).__name__}; convert it with "
            "ctorch.tensor(), or use all_gather_object"
        )
    return tensor.detach()


def _target(caller: str, tensor: Tensor) -> Tensor:
    target = _detached(caller, tensor)
    check_write(caller, target, False)
    return target


def _staged(tensor: Tensor, element: dtype) -> Tensor:
    return tensor.to(HOST, element).contiguous()


def _write_back(target: Tensor, staged: Tensor) -> None:
    if (
        staged._version_counter is target._version_counter
    ):  # MPI wrote to it, which autograd has to know
        target._version_counter[0] += 1
    else:
        target.copy_(staged)


def _bytes_of(array: HostArray) -> HostArray:
    return array.reshape(-1).view(np.uint8)


def _outline(tensor: Tensor) -> str:
    return f"{tensor.dtype.name} {list(tensor.shape)}"


def _with_rank(caller: str, group: Job | None, rank: int) -> Job:
    job = joined(caller, group)
    if rank not in range(job.size):
        raise ValueError(f"{caller}: there is no rank {rank!r} among {job.size}")
    return job


def _check_length(caller: str, name: str, places: Sequence[Any], job: Job) -> None:
    if not isinstance(places, Sequence):
        raise TypeError(f"{caller}: {name} must be a list, got {type(places).__name__}")
    if len(places) != job.size:
        raise ValueError(f"{caller}: {name} has {len(places)} places, for {job.size} ranks")


def _work(async_op: bool) -> Work | None:
    return Work() if async_op else None
