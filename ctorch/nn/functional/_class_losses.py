"""Losses for a choice among classes. The classes are dimension 1, or 0 of a single example."""

from __future__ import annotations

import operator
from math import prod

from ctorch.dispatch import HALF_DTYPES, int64, uint8
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import needs_no_cast
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import (
    Precision,
    autocast_operand,
    autocasting,
    is_autocast_enabled,
)
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.ops.nn.label_losses import NLL_LOSS, nll_loss_by_picking
from ctorch.frontend.ops.nn.softmax import CROSS_ENTROPY, MIXED_CROSS_ENTROPY
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.reshaping import atleast_2d
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._reduction import check_tensors, chosen_reduction, reduced


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-probability of `target` under the softmax of the raw scores `input`.

    Args:
        input: Scores of [batch, classes, ...], or [classes] for one example.
        target: Labels, as int64 in the shape of `input` without the classes, or probabilities in
            the shape of `input`.
        weight: A factor for each class. A mean over labels is weighted by it.
        ignore_index: A label that adds no loss and does not count toward the mean.
        reduction: "mean", "sum", or "none" for the loss of each label. `size_average` and `reduce`
            are an older way to choose it, as in `mse_loss`.
        label_smoothing: The share of the target's probability that is spread over all classes.
    """
    name = "cross_entropy"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    check_tensors(name, input, target)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{name}: label_smoothing must be in [0, 1], got {label_smoothing}")
    if input._handle.shape == target._handle.shape:
        if ignore_index >= 0:
            raise RuntimeError(f"{name}: ignore_index needs labels, not probabilities")
        return _against_probabilities(input, target, weight, reduction, label_smoothing)
    scores, labels = _as_rows(name, input, target)
    if weight is None and not label_smoothing:
        loss = call(_op_for(scores), scores, labels, ignore_index, reduction)[0]
    else:
        logs = autocast_operand(Precision.FULL, scores).log_softmax(1)
        loss = _against_labels(name, logs, labels, weight, ignore_index, reduction, label_smoothing)
    return as_base(loss.view(target.shape)) if reduction == "none" else loss


def _op_for(scores: Tensor) -> Operation:
    """Autocast makes the loss float32, which some devices can do without copying the scores."""
    key = scores._key
    is_mixed = key.dtype in HALF_DTYPES and is_autocast_enabled(key.device.type)
    return MIXED_CROSS_ENTROPY if is_mixed and needs_no_cast(key) else CROSS_ENTROPY


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` for an `input` that holds log-probabilities already.

    `target` must hold labels. The other arguments are those of `cross_entropy`.
    """
    reduction = chosen_reduction("nll_loss", reduction, size_average, reduce)
    check_tensors("nll_loss", input, target)
    logs, labels = _as_rows("nll_loss", autocast_operand(Precision.FULL, input), target)
    loss = _against_labels("nll_loss", logs, labels, weight, ignore_index, reduction, 0.0)
    return as_base(loss.view(target.shape)) if reduction == "none" else loss


@autocasting(Precision.FULL, Precision.FULL)
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far the label's score is from leading each other by `margin`, to the power `p`.

    `input` is [batch, classes], `target` holds a label for each example, and `p` is 1 or 2. An
    example's terms are summed, divided by the number of classes, and scaled by its label's entry in
    `weight`. `reduction` is as in `mse_loss`.
    """
    name = "multi_margin_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    if p not in (1, 2):
        raise ValueError(f"{name}: p must be 1 or 2, got {p}")
    scores, labels = atleast_2d(input), target.reshape(-1, 1)
    if input.ndim > 2 or target.ndim > 1 or len(labels) != len(scores):
        raise RuntimeError(
            f"{name}: expected scores of [batch, classes] and labels of [batch], got "
            f"{list(input.shape)} and {list(target.shape)}"
        )
    lacking = (margin - scores.gather(1, labels) + scores).relu().scatter(1, labels, 0.0)
    losses = (lacking if p == 1 else lacking * lacking).mean(1)
    if weight is not None:
        shares = _weighted(name, scores.new_ones(1, scores.shape[1]), weight)[0]
        losses = losses * shares[labels[:, 0]]
    return reduced(as_base(losses.view(target.shape)), reduction)


@autocasting(Precision.FULL, Precision.FULL)
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far each label's score is from leading each other class's by 1.

    `input` is [batch, classes]. `target` has the same shape, and lists each example's labels up to
    the first -1. An example's terms are summed and divided by the number of classes. `reduction` is
    as in `mse_loss`.
    """
    name = "multilabel_margin_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    scores, labels = atleast_2d(input), atleast_2d(target)
    if input.ndim > 2 or scores.shape != labels.shape:
        raise RuntimeError(
            f"{name}: expected scores and labels of [batch, classes], got {list(input.shape)} and "
            f"{list(target.shape)}"
        )
    is_listed = (labels < 0).cumsum(1) == 0
    labels = where(is_listed, labels, 0)
    is_other = labels.new_zeros(labels.shape).scatter_add(1, labels, is_listed.to(int64)) == 0
    lacking = (1 - scores.gather(1, labels).unsqueeze(2) + scores.unsqueeze(1)).relu()
    losses = where(is_listed.unsqueeze(2) & is_other.unsqueeze(1), lacking, 0.0).sum(1).mean(1)
    return reduced(as_base(losses.view(input.shape[:-1])), reduction)


def _as_rows(caller: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Scores of [examples, classes], and labels of [examples]."""
    shape = input._handle.shape
    if target._key.dtype is uint8:
        target = target.to(int64)
    if len(shape) == 2:
        return input, target
    if len(shape) == 1 and target.numel() == 1 and target.ndim < 2:
        return input.unsqueeze(0), target.reshape(1)
    if len(shape) < 2 or target.shape != (shape[0], *shape[2:]):
        kind = ValueError if len(shape) < 2 or target.shape[:1] != shape[:1] else RuntimeError
        raise kind(
            f"{caller}: scores of [batch, classes, ...] need labels of [batch, ...], but got "
            f"shapes {list(shape)} and {list(target.shape)}; the classes must be dimension 1"
        )
    count = prod(target.shape)
    return input.permute(0, *range(2, len(shape)), 1).reshape(count, shape[1]), target.reshape(
        count
    )


def _weighted(caller: str, logs: Tensor, weight: Tensor | None) -> Tensor:
    """`logs`, of [examples, classes, ...], times each class's weight."""
    if weight is None:
        return logs
    if weight.shape != logs.shape[1:2]:
        raise RuntimeError(
            f"{caller}: weight needs one entry for each of the {logs.shape[1]} classes, "
            f"got shape {list(weight.shape)}"
        )
    return logs * weight.to(logs.dtype).view(-1, *[1] * (logs.ndim - 2))


def _against_labels(
    caller: str,
    logs: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    weight = None if weight is None else weight.to(logs.dtype)
    arguments = logs, labels, weight, operator.index(ignore_index), reduction
    try:
        if weight is not None and is_differentiated(weight):  # the op has no rule for that
            NLL_LOSS.rule(*map(spec_of, (logs, labels, weight)), ignore_index, reduction)
            loss, total = nll_loss_by_picking(*arguments)
        else:
            loss, total = call(NLL_LOSS, *arguments)
    except (IndexError, RuntimeError, ValueError) as error:
        raise type(error)(f"{caller}: {str(error).removeprefix('nll_loss: ')}") from None
    if not smoothing:
        return loss
    evenly = where(labels != ignore_index, -_weighted(caller, logs, weight).mean(1), 0.0)
    evenly = reduced(evenly.to(total.dtype), reduction, total)
    return ((1 - smoothing) * loss + smoothing * evenly).to(logs.dtype)


def _against_probabilities(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> Tensor:
    if not target.is_floating_point():
        raise RuntimeError(
            f"cross_entropy: a target in the shape of the scores, {list(input.shape)}, must hold "
            f"probabilities as floats, not {target.dtype.name}; labels have no class dimension"
        )
    if input.ndim == 1:
        loss = _against_probabilities(input[None], target[None], weight, reduction, smoothing)
        return as_base(loss.view(()))
    logs = autocast_operand(Precision.FULL, input).log_softmax(1)
    if smoothing:
        target = (1 - smoothing) * target + smoothing / input.shape[1]
    return reduced(-(_weighted("cross_entropy", logs, weight) * target).sum(1), reduction)
