"""Tensors from one rank to another, through the host.

A header travels under the caller's tag. It gives the dtype and size, so that a mismatch is an
error, and the tag of the body, so that bodies can be received in any order.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ctorch.distributed._group import Group, membership, peer
from ctorch.distributed._job import poll
from ctorch.distributed._process_group import ProcessGroup
from ctorch.distributed._routes import byte_pieces, detached, writable, write_back
from ctorch.distributed._work import Work
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import values_of

_HEADER_BYTES = 96
_BODY_TAGS = 32767  # every MPI has those from 1 to this; the collectives use 0
_GRACE_SECONDS = 1  # for a message that is still on its way when its rank has ended


def send(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    """Send `tensor` to rank `dst`, whose `recv` gives the same `tag`. This may wait for that.

    `dst` is a rank in the world; or else give `group_dst`, its number within `group`. The tag is an
    integer from 0 up.
    """
    if ours := membership("send", group):
        _sending("send", tensor, peer("send", ours, "dst", dst, group_dst), ours, tag)()


def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Work | None:
    """Start `send`, with its arguments. The tensor must not change until the `Work` is done."""
    if not (ours := membership("isend", group)):
        return None
    receiver = peer("isend", ours, "dst", dst, group_dst)
    _check_threads("isend", ours)
    work = Work(_sending("isend", tensor, receiver, ours, tag))
    ours.job.start_thread(work._run)
    return work


def recv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """Fill `tensor` from rank `src`, or from any, and return the sender's rank in the world.

    It takes a message that was sent in the same `group` with the same `tag`. That must have the
    dtype of `tensor`, and as many elements. `group_src` gives the sender's number within the group,
    in place of `src`.
    """
    if not (ours := membership("recv", group)):
        return -1
    work = _receiving("recv", tensor, src, group_src, ours, tag)
    work._run()
    return work._source_rank()


def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> Work | None:
    """Start `recv`, with its arguments. The tensor has its values once the `Work` is done."""
    if not (ours := membership("irecv", group)):
        return None
    _check_threads("irecv", ours)
    work = _receiving("irecv", tensor, src, group_src, ours, tag)
    ours.job.start_thread(work._run)
    return work


def _sending(
    caller: str, tensor: Tensor, receiver: int, group: ProcessGroup, tag: int
) -> Callable[[], None]:
    """Post the message, and return the function that waits for it to leave."""
    _check_call(caller, group, tag)
    values = values_of(detached(caller, tensor).to(HOST).contiguous())
    body_tag = next(group.message_numbers) % _BODY_TAGS + 1
    header = f"{body_tag} {values.nbytes} {_contents(tensor)}".encode().ljust(_HEADER_BYTES)
    requests = [group.headers.Isend(header, receiver, tag)]
    requests += [group.comm.Isend(piece, receiver, body_tag) for piece in byte_pieces(values)]

    def wait() -> None:
        try:
            _await(caller, lambda: group.job.mpi.Request.Testall(requests), group, [receiver])
        except BaseException:
            group.job.abandoned += requests
            raise

    return wait


def _receiving(
    caller: str,
    tensor: Tensor,
    src: int | None,
    group_src: int | None,
    group: ProcessGroup,
    tag: int,
) -> Work:
    """Post for the header, and return the `Work`, which has yet to be run."""
    _check_call(caller, group, tag)
    mpi, target = group.job.mpi, writable(caller, tensor)
    if src is None and group_src is None:
        source, senders = mpi.ANY_SOURCE, [*{*range(group.size())} - {group.rank()}]
    else:
        source = peer(caller, group, "src", src, group_src)
        senders = [source]
    staged = target.to(HOST).contiguous()
    values, expected = values_of(staged), _contents(target)
    header, status = bytearray(_HEADER_BYTES), mpi.Status()
    request = group.headers.Irecv(header, source, tag)

    def receive() -> int:
        try:
            _await(caller, lambda: request.Test(status), group, senders)
        except BaseException:
            if request:
                request.Cancel()
                request.Wait(status)
            if status.Is_cancelled():
                raise
        body_tag, nbytes, found = header.decode().rstrip().split(" ", 2)
        # The sender waits for its message to be taken, even a wrong one.
        space = values if found == expected else np.empty(int(nbytes), np.uint8)
        for piece in byte_pieces(space):
            group.comm.Recv(piece, status.source, int(body_tag))
        sender = group.members[status.source]
        if found != expected:
            raise RuntimeError(
                f"{caller}: rank {sender} sent {found}, and the tensor has {expected}. They must "
                "match, so send the sizes first if they vary"
            )
        return sender

    return Work(receive, lambda: write_back(target, staged))


def _await(caller: str, is_done: Callable[[], Any], group: ProcessGroup, peers: list[int]) -> None:
    ranks = [group.members[each] for each in peers]
    who = " or ".join(f"rank {rank}" for rank in ranks)
    last_alive = time.monotonic()

    def is_done_or_hopeless() -> bool:
        nonlocal last_alive
        now = time.monotonic()  # first, since this thread may be held up at any point
        is_alive = not group.job.have_ended(ranks)
        if is_done():
            return True
        if is_alive:
            last_alive = time.monotonic()
        elif now - last_alive > _GRACE_SECONDS:
            raise RuntimeError(f"{caller}: {who or 'every other rank'} has ended")
        return False

    if not poll(is_done_or_hopeless, group.timeout):
        raise RuntimeError(
            f"{caller}: timed out after {group.timeout:g} seconds, waiting for {who}. Check that "
            "each send has its recv, with the same tag; or raise the process group's timeout"
        )


def _contents(tensor: Tensor) -> str:
    return f"{tensor.numel()} elements of {tensor.dtype.name}"


def _check_call(caller: str, group: ProcessGroup, tag: int) -> None:
    group.job.check_caller(caller)
    mpi = group.job.mpi
    highest = mpi.COMM_WORLD.Get_attr(mpi.TAG_UB)
    if not (isinstance(tag, int) and 0 <= tag <= highest):
        raise ValueError(f"{caller}: tag must be an integer from 0 to {highest}, got {tag!r}")


def _check_threads(caller: str, group: ProcessGroup) -> None:
    if not group.job.allows_threads:
        raise RuntimeError(f"{caller}: needs an MPI that was started with MPI_THREAD_MULTIPLE")
