"""Keeping the ranks' copies of a model alike, with many tensors to a message."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from ctorch.dispatch.registry import Key
from ctorch.distributed._collectives import ReduceOp, broadcast_as, reduce_as
from ctorch.distributed._objects import gather_objects_as
from ctorch.distributed._process_group import ProcessGroup
from ctorch.frontend.ops.creation import zeros_like
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor

Stage: TypeAlias = Literal["forward", "backward"]

_CALLER = "DistributedDataParallel"


def check_alike(caller: str, group: ProcessGroup, named: Iterable[tuple[str, Tensor]]) -> None:
    """Raise on every rank unless all have tensors of the same names, dtypes and shapes."""
    ours = [
        f"{name}, {each.dtype.name} {list(each.shape)}{' with gradient' * each.requires_grad}"
        for name, each in named
    ]
    first, *others = gather_objects_as(caller, ours, group)
    for rank, other in zip(group.members[1:], others, strict=True):
        for expected, found in itertools.zip_longest(first, other, fillvalue="nothing more"):
            if expected != found:
                raise RuntimeError(
                    f"{caller}: the ranks' models differ. Where rank {group.members[0]} has "
                    f"{expected}, rank {rank} has {found}. Build the same model on every rank"
                )


def training_ranks(group: ProcessGroup, stage: Stage | None) -> dict[int, Stage]:
    """The ranks that still have batches in a `join()` block, and what they are about to do."""
    answers = gather_objects_as(f"{_CALLER}'s join", stage, group)
    return {rank: answer for rank, answer in enumerate(answers) if answer}


def last_rank(group: ProcessGroup, was_idle: bool, flag: bool) -> tuple[int, bool]:
    """The highest of the ranks that trained to the end of a `join()` block, and its `flag`."""
    answers = gather_objects_as(f"{_CALLER}'s join", (was_idle, flag), group)
    return max((rank, flag) for rank, (was_idle, flag) in enumerate(answers) if not was_idle)


def copy_from(
    group: ProcessGroup, source: int, tensors: Iterable[Tensor], bucket_bytes: float
) -> None:
    """Give `tensors` the values of rank `source`, unseen by any graph that has saved them."""
    unseen = [_unexpanded(each.data) for each in tensors]
    broadcast_all(f"{_CALLER}'s broadcast", group, source, unseen, bucket_bytes)


def broadcast_all(
    caller: str, group: ProcessGroup, source: int, tensors: Iterable[Tensor], bucket_bytes: float
) -> None:
    """Give `tensors` the values of the group's rank `source`."""

    def receive(flat: Tensor) -> bool:
        broadcast_as(caller, flat, source, group)
        return group.rank() != source

    _by_bucket(tensors, bucket_bytes, receive)


def fingerprint(parameters: Sequence[Tensor]) -> str:
    """Words that differ between ranks that train different sets of the parameters."""
    choice = bytes(each.requires_grad for each in parameters)
    return f"{sum(choice)} trainable parameters (set {zlib.crc32(choice):08x})"


def average_gradients(
    group: ProcessGroup,
    parameters: Sequence[Tensor],
    bucket_bytes: float,
    count: int,
    averages: Mapping[Tensor, Tensor],
    changed: Collection[Tensor],
) -> None:
    """Sum each `grad` over the ranks, and divide by `count`. None is zero, unless all are None.

    The flat `averages` over all ranks are used, unless a rank says that its gradient has `changed`.
    """
    trained, mpi = [each for each in parameters if each.requires_grad], group.job.mpi
    used = bytearray(each.grad is not None for each in trained)
    flags = used + bytes(each in changed or each not in averages for each in trained)
    group.run(
        f"{_CALLER}'s backward pass",
        fingerprint(parameters),
        lambda: group.comm.Allreduce(mpi.IN_PLACE, flags, mpi.BOR),
    )

    def rescaled(average: Tensor) -> Tensor:
        return average if count == group.size() else average.mul_(group.size() / count)

    def average(flat: Tensor) -> bool:
        reduce_as(f"{_CALLER}'s gradients", flat, ReduceOp.AVG, group)
        rescaled(flat)
        return True

    late, late_flags = [], flags[len(trained) :]
    for parameter, is_late in itertools.compress(zip(trained, late_flags, strict=True), flags):
        if parameter.grad is None:
            parameter.grad = zeros_like(parameter)
        if is_late:
            late.append(parameter.grad.detach())
        else:
            parameter.grad.detach().copy_(rescaled(averages[parameter]).view(parameter.shape))
    _by_bucket(late, bucket_bytes, average)


def _by_bucket(
    tensors: Iterable[Tensor], bucket_bytes: float, update: Callable[[Tensor], bool]
) -> None:
    """Pass the tensors to `update`, joined into vectors. It says whether it changed one."""
    for bucket in buckets(tensors, bucket_bytes):
        if len(bucket) == 1:
            update(bucket[0])
            continue
        flat = cat([each if each.ndim == 1 else each.reshape(-1) for each in bucket])
        if update(flat):
            parts = flat.split([each.numel() for each in bucket])
            for tensor, part in zip(bucket, parts, strict=True):
                tensor.copy_(part if tensor.ndim == 1 else part.view(tensor.shape))


def buckets(tensors: Iterable[Tensor], bucket_bytes: float) -> Iterator[list[Tensor]]:
    """Runs of one dtype and device that fit in `bucket_bytes`. A larger tensor goes alone."""
    filling: dict[Key, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        bucket, filled = filling.pop(tensor._key, ([], 0))
        if bucket and filled + tensor.nbytes > bucket_bytes:
            yield bucket
            bucket, filled = [], 0
        bucket.append(tensor)
        filling[tensor._key] = bucket, filled + tensor.nbytes
    yield from (bucket for bucket, _ in filling.values())


def _unexpanded(tensor: Tensor) -> Tensor:
    """The distinct elements of a buffer made by `expand`, which itself cannot be written to."""
    if tensor.is_contiguous():
        return tensor
    for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        if size > 1 and stride == 0:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor
