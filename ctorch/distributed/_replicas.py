"""Keeping the ranks' copies of a model alike, with many tensors to a message."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from ctorch.dispatch.registry import Key
from ctorch.distributed._collectives import ReduceOp, broadcast_as, gather_objects_as, reduce_as
from ctorch.distributed._group import joined
from ctorch.frontend.ops.creation import zeros_like
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor

_CALLER = "DistributedDataParallel"


def check_alike(named: Iterable[tuple[str, Tensor]]) -> None:
    """Raise on every rank unless all have tensors of the same names, dtypes and shapes."""
    ours = [
        f"{name}, {each.dtype.name} {list(each.shape)}{' with gradient' * each.requires_grad}"
        for name, each in named
    ]
    first, *others = gather_objects_as(_CALLER, ours, joined(_CALLER))
    for rank, other in enumerate(others, 1):
        for expected, found in itertools.zip_longest(first, other, fillvalue="nothing more"):
            if expected != found:
                raise RuntimeError(
                    f"{_CALLER}: the ranks' models differ. Where rank 0 has {expected}, rank "
                    f"{rank} has {found}. Build the same model on every rank"
                )


def training_ranks(is_training: bool) -> list[int]:
    """The ranks that still have batches, in a `join()` block."""
    answers = gather_objects_as(f"{_CALLER}'s join", is_training, joined(_CALLER))
    return [rank for rank, answer in enumerate(answers) if answer]


def last_rank(idle_passes: int) -> int:
    """The highest of the ranks that trained to the end of a `join()` block."""
    counts = gather_objects_as(f"{_CALLER}'s join", idle_passes, joined(_CALLER))
    return max(rank for rank, count in enumerate(counts) if not count)


def copy_from(source: int, tensors: Iterable[Tensor], bucket_bytes: float) -> None:
    """Give `tensors` the values of rank `source`, unseen by any graph that has saved them."""
    job = joined(_CALLER)

    def receive(flat: Tensor) -> bool:
        broadcast_as(f"{_CALLER}'s broadcast", flat, source, job)
        return job.rank != source

    _by_bucket([_unexpanded(each.data) for each in tensors], bucket_bytes, receive)


def average_gradients(parameters: Sequence[Tensor], bucket_bytes: float, count: int | None) -> None:
    """Average each `grad` over `count` ranks, or all. None counts as zero, unless all are None."""
    job = joined(_CALLER)
    trained = [each for each in parameters if each.requires_grad]
    choice = zlib.crc32(bytes(each.requires_grad for each in parameters))
    used = bytearray(each.grad is not None for each in trained)
    details = f"{len(trained)} trainable parameters (set {choice:08x})"
    with job.collective(f"{_CALLER}'s backward pass", details) as ranks:
        ranks.Allreduce(job.mpi.IN_PLACE, used, job.mpi.BOR)
    grads = []
    for parameter in itertools.compress(trained, used):
        if parameter.grad is None:
            parameter.grad = zeros_like(parameter)
        grads.append(parameter.grad.detach())

    def average(flat: Tensor) -> bool:
        reduce_as(f"{_CALLER}'s gradients", flat, ReduceOp.AVG, job)
        if count is not None:
            flat.mul_(job.size / count)
        return True

    _by_bucket(grads, bucket_bytes, average)


def _by_bucket(
    tensors: Iterable[Tensor], bucket_bytes: float, update: Callable[[Tensor], bool]
) -> None:
    """Pass the tensors to `update`, joined into vectors. It says whether it changed one."""
    for bucket in _buckets(tensors, bucket_bytes):
        if len(bucket) == 1:
            update(bucket[0])
            continue
        flat = cat([each if each.ndim == 1 else each.reshape(-1) for each in bucket])
        if update(flat):
            parts = flat.split([each.numel() for each in bucket])
            for tensor, part in zip(bucket, parts, strict=True):
                tensor.copy_(part if tensor.ndim == 1 else part.view(tensor.shape))


def _buckets(tensors: Iterable[Tensor], bucket_bytes: float) -> Iterator[list[Tensor]]:
    """Runs of one dtype and device that fit in `bucket_bytes`. A larger tensor goes alone."""
    by_key: dict[Key, list[Tensor]] = {}
    for tensor in tensors:
        by_key.setdefault(tensor._key, []).append(tensor)
    for alike in by_key.values():
        bucket: list[Tensor] = []
        filled = 0
        for tensor in alike:
            size = tensor.nbytes
            if bucket and filled + size > bucket_bytes:
                yield bucket
                bucket, filled = [], 0
            bucket.append(tensor)
            filled += size
        yield bucket


def _unexpanded(tensor: Tensor) -> Tensor:
    """The distinct elements of a buffer made by `expand`, which itself cannot be written to."""
    if tensor.is_contiguous():
        return tensor
    for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        if size > 1 and stride == 0:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor
