"""The loss of class labels under log-probabilities."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, Shape, Spec
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.nn.fused import check_saved
from ctorch.frontend.ops.nn.softmax import at_labels, check_labels
from ctorch.frontend.ops.pointwise.comparison import where

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _rule(
    input: Spec, target: Spec, weight: Spec | None, ignore_index: int, reduction: str
) -> tuple[Spec, Spec]:
    check_labels(input, target)
    if weight is not None:
        check_same_dtype(input, weight)
        if weight.shape != input.shape[1:]:
            raise RuntimeError(
                f"weight needs one entry for each of the {input.shape[1]} classes, got shape "
                f"{list(weight.shape)}"
            )
    loss = Spec.dense(target.shape if reduction == "none" else (), input.dtype)
    return loss, Spec.dense((), accumulation_dtype(input.dtype))


def _backward_rule(
    grad: Spec,
    target: Spec,
    weight: Spec | None,
    total: Spec,
    input_shape: Shape,
    ignore_index: int,
    reduction: str,
) -> Spec:
    input = Spec.dense(input_shape, grad.dtype)
    check_saved((grad, total), _rule(input, target, weight, ignore_index, reduction))
    return input


def nll_loss_by_picking(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> tuple[Tensor, Tensor]:
    """The decomposition of `NLL_LOSS`."""
    # The sum of many half-precision losses would overflow before the division.
    counted, wide = target != ignore_index, accumulation_dtype(input.dtype)
    losses, shares = -at_labels(input, target, counted).to(wide), counted.to(wide)
    if weight is not None:
        shares = where(counted, weight[where(counted, target, 0)].to(wide), 0.0)
        losses = losses * shares
    losses, total = where(counted, losses, 0.0), shares.sum()
    losses = losses if reduction == "none" else losses.sum()
    return (losses / total if reduction == "mean" else losses).to(input.dtype), total


def _backward(
    grad: Tensor,
    target: Tensor,
    weight: Tensor | None,
    total: Tensor,
    input_shape: Shape,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    counted = target != ignore_index
    labels, slopes = where(counted, target, 0), -grad.to(total.dtype)
    slopes = slopes / total if reduction == "mean" else slopes
    slopes = slopes if weight is None else slopes * weight[labels].to(total.dtype)
    slopes = where(counted, slopes, 0.0).to(grad.dtype)
    zeros = grad._full_like((), 0.0).expand(input_shape)
    return zeros.scatter_add(1, labels.unsqueeze(1), slopes.unsqueeze(1))


# `input` is [examples, classes]. `total` sums the weights of the labels that count, or counts them.
NLL_LOSS = Operation(
    "nll_loss(input, target, weight?; ignore_index, reduction) -> (result, total)",
    _rule,
    dtypes=FLOAT_DTYPES,
    gradient=(
        lambda grad, target, weight, total, input_shape, ignore_index, reduction: call(
            NLL_LOSS_BACKWARD, grad, target, weight, total, input_shape, ignore_index, reduction
        ),
        None,
        None,
    ),
    decomposition=nll_loss_by_picking,
)
NLL_LOSS_BACKWARD = Operation(
    "nll_loss_backward(grad, target, weight?, total; input_shape, ignore_index, reduction)",
    _backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_backward,
)
