"""Batch normalisation with the statistics of all the ranks' batches."""

from __future__ import annotations

from typing import Any

from ctorch.autograd import Function
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.distributed._collectives import ReduceOp, reduce_as
from ctorch.distributed._group import Group, joined
from ctorch.distributed._process_group import ProcessGroup
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor


class _SumOverRanks(Function):
    """Every rank's loss depends on the sum, so its gradient is a sum over the ranks too."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group, total = group, own.clone()
        reduce_as("SyncBatchNorm", total, ReduceOp.SUM, group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(grad, ctx.group), None


def batch_norm_over(
    process_group: Group,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """Run a training step of `batch_norm` as if the ranks' inputs were one batch."""
    group = joined("SyncBatchNorm", process_group)
    wide = input.to(accumulation_dtype(input.dtype)).movedim(1, -1)
    dims = tuple(range(input.ndim - 1))
    own_count = wide.new_full((1,), wide.shape[:-1].numel())
    totals = _SumOverRanks.apply(cat([wide.sum(dims), own_count]), group)
    count = totals[-1].detach()
    mean = totals[:-1] / count
    centred = wide - mean  # first, because a sum of plain squares would cancel
    squares = _SumOverRanks.apply((centred * centred).sum(dims), group)
    scale = (squares / count + eps).rsqrt()
    output = centred * (scale if weight is None else scale * weight)
    output = output if bias is None else output + bias
    if running_mean is not None and running_var is not None:
        with no_grad():
            running_mean.add_((mean - running_mean) * momentum)
            running_var.add_((squares / (count - 1) - running_var) * momentum)
    return in_layout_of(output.movedim(-1, 1).to(input.dtype).contiguous(), input)
