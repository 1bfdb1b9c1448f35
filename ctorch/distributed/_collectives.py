"""The collectives on tensors. With `async_op`, each returns a `Work` at once."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

from ctorch.dispatch import dtype, float32, int32
from ctorch.distributed._group import Group, membership, peer
from ctorch.distributed._process_group import ProcessGroup
from ctorch.distributed._routes import Route, detached, outline, writable, write_back
from ctorch.distributed._work import Work
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.tensor import Tensor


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
_ORDERING = (ReduceOp.MIN, ReduceOp.MAX)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Replace `tensor` on every rank with the combination of all. Half types add in float32.

    `op` says how they combine, element by element. Every rank of `group`, or with None of the
    world, must call this with the same shape and dtype. With `async_op` it returns a `Work` at
    once, and otherwise None when it is done.
    """
    if not (ours := membership("all_reduce", group)):
        return None
    return reduce_as("all_reduce", tensor, op, ours, async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Combine every rank's tensor into that of rank `dst`. The others stay as they are.

    `dst` is a rank in the world; or else give `group_dst`, its number within `group`. The other
    arguments are those of `all_reduce`.
    """
    if not (ours := membership("reduce", group)):
        return None
    root = peer("reduce", ours, "dst", dst, group_dst)
    kept = tensor if ours.rank() == root else detached("reduce", tensor).clone()
    return reduce_as(f"reduce to rank {ours.members[root]}", kept, op, ours, async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' inputs, and give each rank's `output` its share along dimension 0.

    `input` holds a part like `output` for each rank, joined or stacked. The other arguments are
    those of `all_reduce`.
    """
    caller = "reduce_scatter_tensor"
    if not (ours := membership(caller, group)):
        return None
    target, source = writable(caller, output), detached(caller, input)
    _check_holds(caller, "input", source, target, ours)
    rows = source.reshape(ours.size(), *target.shape)
    reduction = _Reduction(caller, op, target, ours)
    route, staged = reduction.route, reduction.staged(rows)
    result = staged.new_empty(staged.shape[1:])
    arguments = route.memory(result), route.memory(staged), reduction.name
    return route.run(
        reduction.details,
        lambda: route.communicator.reduce_scatter(*arguments),
        lambda: reduction.finish(result),
        async_op,
    )


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Give rank i's `output` the combination of every rank's `input_list[i]`.

    Each of those has the shape and dtype of `output`. The other arguments are those of
    `all_reduce`.
    """
    if not (ours := membership("reduce_scatter", group)):
        return None
    parts = _one_each("reduce_scatter", "input_list", input_list, output, ours, detached)
    return reduce_scatter_tensor(output, stack(parts), op, ours, async_op)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copy rank `src`'s `tensor` into that of every other rank.

    `src` is a rank in the world; or else give `group_src`, its number within `group`. The shapes
    and dtypes must agree. `group` and `async_op` are as in `all_reduce`.
    """
    if not (ours := membership("broadcast", group)):
        return None
    root = peer("broadcast", ours, "src", src, group_src)
    return broadcast_as("broadcast", tensor, root, ours, async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill `tensor_list`, which has a tensor like `tensor` for each rank, with the ranks' own.

    `group` and `async_op` are as in `all_reduce`.
    """
    if not (ours := membership("all_gather", group)):
        return None
    targets = _one_each("all_gather", "tensor_list", tensor_list, tensor, ours, writable)
    return _gather_rows(
        "all_gather", tensor, ours, lambda rows: _write_all(targets, rows.unbind()), async_op
    )


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with the ranks' inputs, joined or stacked along dimension 0.

    It has the dtype of `input_tensor`, and as many times its elements as there are ranks. `group`
    and `async_op` are as in `all_reduce`.
    """
    caller = "all_gather_into_tensor"
    if not (ours := membership(caller, group)):
        return None
    target, source = writable(caller, output_tensor), detached(caller, input_tensor)
    _check_holds(caller, "output", target, source, ours)
    return _gather_rows(
        caller, source, ours, lambda rows: write_back(target, rows.view(target.shape)), async_op
    )


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fill `gather_list`, which only rank `dst` (by default 0) gives, with each rank's `tensor`.

    The list has a tensor like `tensor` for each rank. The other arguments are those of `reduce`.
    """
    if not (ours := membership("gather", group)):
        return None
    root = peer("gather", ours, "dst", dst, group_dst, default=0)
    targets = _at_root("gather", gather_list, tensor, ours, root, writable)
    sent, received = {root: detached("gather", tensor)}, dict(enumerate(targets))
    return _exchange(f"gather to rank {ours.members[root]}", tensor, sent, received, ours, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Fill each rank's `tensor` from `scatter_list`, which only rank `src` (by default 0) gives.

    The list has a tensor like `tensor` for each rank. The other arguments are those of `broadcast`.
    """
    if not (ours := membership("scatter", group)):
        return None
    root = peer("scatter", ours, "src", src, group_src, default=0)
    sent = dict(enumerate(_at_root("scatter", scatter_list, tensor, ours, root, detached)))
    caller, received = f"scatter from rank {ours.members[root]}", writable("scatter", tensor)
    return _exchange(caller, tensor, sent, {root: received}, ours, async_op)


def barrier(
    group: Group = None, async_op: bool = False, device_ids: Sequence[int] | None = None
) -> Work | None:
    """Wait until every rank has called this. `device_ids` is a speed hint.

    `group` and `async_op` are as in `all_reduce`.
    """
    if not (ours := membership("barrier", group)):
        return None
    return ours.start("barrier") if async_op else ours.run("barrier")


def reduce_as(
    caller: str,
    tensor: Tensor,
    op: ReduceOp,
    group: ProcessGroup,
    async_op: bool = False,
    after: Work | None = None,
) -> Work | None:
    """Run `all_reduce`, and name `caller` in its errors."""
    target = writable(caller, tensor)
    reduction = _Reduction(caller, op, target, group)
    route, staged = reduction.route, reduction.staged(target)
    values = route.memory(staged)
    return route.run(
        reduction.details,
        lambda: route.communicator.all_reduce(values, reduction.name),
        lambda: reduction.finish(staged),
        async_op,
        after,
    )


def broadcast_as(
    caller: str, tensor: Tensor, root: int, group: ProcessGroup, async_op: bool = False
) -> Work | None:
    """Run `broadcast` from the group's rank `root`, and name `caller` in its errors."""
    is_root = group.rank() == root
    own = detached(caller, tensor) if is_root else writable(caller, tensor)
    route = Route(caller, group, own)
    staged = route.staged(own)
    values = route.memory(staged)
    return route.run(
        f"{outline(own)} from rank {group.members[root]}",
        lambda: route.communicator.broadcast(values, root),
        lambda: None if is_root else write_back(own, staged),
        async_op,
    )


class _Reduction:
    """Puts values in a form that every library combines alike, and the results into `target`."""

    def __init__(self, caller: str, op: ReduceOp, target: Tensor, group: ProcessGroup) -> None:
        element = target.dtype
        if not isinstance(op, ReduceOp):
            raise TypeError(f"{caller}: op must be a ReduceOp, got {op!r}")
        refused = _BITWISE if element.is_differentiable else (ReduceOp.AVG,)
        if op in refused or (element.is_complex and op in _ORDERING):
            raise RuntimeError(
                f"{caller}: {op} does not apply to {element.name}; convert the tensor"
            )
        self._op, self._target, self._size = op, target, group.size()
        # Whether a NaN survives MIN and MAX depends on the order of the operands.
        self._flags_nan = element.is_floating_point and op in _ORDERING
        self.name = "SUM" if op is ReduceOp.AVG else op.name
        self.details = f"{op.name} of {outline(target)}"
        self.route = Route(caller, group, target, (_widened(element), self.name))

    def staged(self, values: Tensor) -> Tensor:
        wide = self.route.staged(values, _widened(values.dtype))
        if not self._flags_nan:
            return wide
        flags = wide.isnan().to(wide.dtype)
        return stack([wide, flags if self._op is ReduceOp.MAX else -flags], -1).contiguous()

    def finish(self, result: Tensor) -> None:
        if self._flags_nan:
            result = result[..., 0].masked_fill(result[..., 1] != 0, math.nan)
        elif self._op is ReduceOp.AVG:
            result.div_(self._size)
        write_back(self._target, result)


def _widened(element: dtype) -> dtype:
    """Half types would round at each rank, and Open MPI's sums of narrow integers saturate."""
    if element.itemsize >= 4:
        return element
    return float32 if element.is_floating_point else int32


def _gather_rows(
    caller: str,
    tensor: Tensor,
    group: ProcessGroup,
    finish: Callable[[Tensor], None],
    async_op: bool,
) -> Work | None:
    route = Route(caller, group, tensor)
    staged = route.staged(tensor.detach())
    rows = staged.new_empty((group.size(), *staged.shape))
    arguments = route.memory(rows), route.memory(staged)
    return route.run(
        outline(tensor),
        lambda: route.communicator.all_gather(*arguments),
        lambda: finish(rows),
        async_op,
    )


def _exchange(
    caller: str,
    like: Tensor,
    sent: dict[int, Tensor],
    targets: dict[int, Tensor],
    group: ProcessGroup,
    async_op: bool,
) -> Work | None:
    route = Route(caller, group, like)
    # New memory, because a target may also be among those sent.
    arrived = [each.new_empty(each.shape, device=route.device) for each in targets.values()]
    outgoing = {rank: route.memory(route.staged(each)) for rank, each in sent.items()}
    incoming = dict(zip(targets, map(route.memory, arrived), strict=True))
    return route.run(
        outline(like),
        lambda: route.communicator.exchange(outgoing, incoming),
        lambda: _write_all(list(targets.values()), arrived),
        async_op,
    )


def _write_all(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, each in zip(targets, values, strict=True):
        target.copy_(each)


def check_places(caller: str, name: str, places: Any, group: ProcessGroup) -> None:
    """Raise unless `places` is a list with a place for each rank."""
    if not isinstance(places, Sequence):
        raise TypeError(f"{caller}: {name} must be a list, got {type(places).__name__}")
    if len(places) != group.size():
        raise ValueError(f"{caller}: {name} has {len(places)} places, for {group.size()} ranks")


def is_root_with(caller: str, name: str, places: Any, group: ProcessGroup, root: int) -> bool:
    """Whether this is the group's rank `root`, which must give `places` while no other does."""
    is_root = group.rank() == root
    if is_root != (places is not None and len(places) > 0):
        raise ValueError(
            f"{caller}: {name} must be given on rank {group.members[root]}, and be None on the "
            f"others; this is rank {group.job.rank}"
        )
    return is_root


def _one_each(
    caller: str,
    name: str,
    tensors: Any,
    like: Tensor,
    group: ProcessGroup,
    take: Callable[[str, Tensor], Tensor],
) -> list[Tensor]:
    check_places(caller, name, tensors, group)
    taken, expected = [take(caller, each) for each in tensors], outline(detached(caller, like))
    for position, found in enumerate(map(outline, taken)):
        if found != expected:
            raise ValueError(
                f"{caller}: {name}[{position}] is {found}, and the tensor is {expected}. "
                "They must match; all_gather_object takes any sizes"
            )
    return taken


def _at_root(
    caller: str,
    tensors: Sequence[Tensor] | None,
    like: Tensor,
    group: ProcessGroup,
    root: int,
    take: Callable[[str, Tensor], Tensor],
) -> list[Tensor]:
    name = f"{caller}_list"
    is_root = is_root_with(caller, name, tensors, group, root)
    return _one_each(caller, name, tensors, like, group, take) if is_root else []


def _check_holds(caller: str, name: str, whole: Tensor, part: Tensor, group: ProcessGroup) -> None:
    if whole.dtype is not part.dtype or whole.numel() != group.size() * part.numel():
        raise RuntimeError(
            f"{caller}: the {name} is {outline(whole)}, and must hold {group.size()} parts of "
            f"{outline(part)}"
        )
