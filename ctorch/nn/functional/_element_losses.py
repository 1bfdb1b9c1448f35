"""Losses that compare an input with a target element by element."""

from __future__ import annotations

import math
import warnings

from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import binary
from ctorch.frontend.calling.promotion import promote
from ctorch.frontend.core.autocast import Precision, autocast_operand
from ctorch.frontend.ops.nn.losses import BINARY_CROSS_ENTROPY, HUBER, LOGIT_LOSS, SQUARED_ERROR
from ctorch.frontend.ops.pointwise.arithmetic import sub
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._activations import logsigmoid
from ctorch.nn.functional._reduction import can_check, check_tensors, chosen_reduction, reduced


def _operands(
    caller: str, input: Tensor, target: Tensor, precision: Precision = Precision.FULL
) -> tuple[Tensor, Tensor]:
    check_tensors(caller, input, target)
    return autocast_operand(precision, input), autocast_operand(precision, target)


def _pair(caller: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> list[Tensor]:
    # With weights, PyTorch writes the other losses in plain ops, which the CPU does not autocast.
    is_one_op = weight is None or caller == "huber_loss"
    precision = Precision.FULL if is_one_op else Precision.FULL_ON_ACCELERATORS
    input, target = _operands(caller, input, target, precision)
    if (input._key.dtype.is_complex or target._key.dtype.is_complex) and caller != "l1_loss":
        raise NotImplementedError(
            f"{caller}: not defined for complex numbers; pass view_as_real() of each, or abs()"
        )
    if input._handle.shape != target._handle.shape:
        warnings.warn(
            f"{caller}: the target's shape {list(target.shape)} differs from the input's "
            f"{list(input.shape)}, so they are broadcast, which is rarely meant; reshape one",
            stacklevel=3,
        )
    if weight is not None:
        _check_same_shape(caller, "weight", input, weight)
    return [input, target] if input._key is target._key else promote(caller, input, target)


def _check_same_shape(caller: str, name: str, input: Tensor, other: Tensor) -> None:
    if input.shape != other.shape:
        raise ValueError(
            f"{caller}: the {name}'s shape {list(other.shape)} must be the input's, "
            f"{list(input.shape)}; reshape one, as with squeeze() or unsqueeze()"
        )


def _times(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * weight


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error.

    As in the other losses, `reduction` is "mean" or "sum", or "none" for a loss per element.
    `size_average` and `reduce` are an older way to choose it, which overrides it and warns:
    `reduce=False` is "none", and otherwise `size_average=False` is "sum".

    `weight` has the shape of `input` and scales each element's loss; the mean then divides by the
    sum of the weights. A `target` of another shape is broadcast, with a warning.
    """
    reduction = chosen_reduction("mse_loss", reduction, size_average, reduce)
    squares = binary(SQUARED_ERROR, *_pair("mse_loss", input, target, weight))
    return reduced(_times(squares, weight), reduction, weight)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error. The arguments are those of `mse_loss`."""
    reduction = chosen_reduction("l1_loss", reduction, size_average, reduce)
    distances = sub(*_pair("l1_loss", input, target, weight)).abs()
    return reduced(_times(distances, weight), reduction, weight)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond.

    `weight` has the shape of `input` and scales each element's loss; the mean still divides by the
    number of elements. `reduction` is as in `mse_loss`.
    """
    reduction = chosen_reduction("huber_loss", reduction)
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    losses = call(HUBER, *_pair("huber_loss", input, target, weight), float(delta), 1.0)
    return reduced(_times(losses, weight), reduction)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, rounded off within `beta` of zero.

    It is `huber_loss` with `delta=beta`, divided by `beta`. `reduction` is as in `mse_loss`.
    """
    reduction = chosen_reduction("smooth_l1_loss", reduction, size_average, reduce)
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta cannot be negative, got {beta}")
    input, target = _pair("smooth_l1_loss", input, target)
    losses = (
        call(HUBER, input, target, float(beta), 1 / float(beta)) if beta else (input - target).abs()
    )
    return reduced(losses, reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities `input`.

    `target` holds probabilities, or with `log_target` their logarithms. `reduction` is as in
    `mse_loss`, or "batchmean", which divides the sum by the batch's size and so gives the
    divergence. "mean" also divides by the number of classes, and warns.
    """
    per_example = reduction == "batchmean" and size_average is None and reduce is None
    reduction = (
        "sum" if per_example else chosen_reduction("kl_div", reduction, size_average, reduce)
    )
    if reduction == "mean":
        message = "kl_div: 'mean' divides by the classes too; the divergence is 'batchmean'"
        warnings.warn(message, stacklevel=2)
    input, target = _operands("kl_div", input, target)
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = target * (where(target == 0, 1.0, target).log() - input)
    total = reduced(losses, reduction)
    return total / len(input) if per_example and input.ndim else total


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Cross-entropy for probabilities in [0, 1]. Logarithms stop at -100.

    `input` and `target` have the same shape, and each element is the probability of "yes". `weight`
    broadcasts against them and scales each loss. `reduction` is as in `mse_loss`.
    """
    reduction = chosen_reduction("binary_cross_entropy", reduction, size_average, reduce)
    check_tensors("binary_cross_entropy", input, target)
    _check_same_shape("binary_cross_entropy", "target", input, target)
    return reduced(_times(call(BINARY_CROSS_ENTROPY, input, target), weight), reduction)


def _logit_losses(caller: str, input: Tensor, target: Tensor, pos_weight: Tensor | None) -> Tensor:
    if pos_weight is None:
        return call(LOGIT_LOSS, *promote(caller, input, target), None)
    return call(LOGIT_LOSS, *promote(caller, input, target, pos_weight))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, accurate for scores of any size.

    `pos_weight` broadcasts against `target` and scales only the term for "yes", which suits rare
    classes. The other arguments are those of `binary_cross_entropy`.
    """
    name = "binary_cross_entropy_with_logits"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    input, target = _operands(name, input, target)
    _check_same_shape(name, "target", input, target)
    return reduced(_times(_logit_losses(name, input, target, pos_weight), weight), reduction)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss, `log(1 + exp(-target * input))`, for targets of 1 and -1.

    `reduction` is as in `mse_loss`.
    """
    reduction = chosen_reduction("soft_margin_loss", reduction, size_average, reduce)
    input, target = _operands("soft_margin_loss", input, target)
    return reduced(-logsigmoid(input * target), reduction)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over each example's classes first.

    `input` holds scores of [batch, classes], and `target` is 1 for each class that applies and
    otherwise 0. `weight` has a factor for each class. `reduction` is as in `mse_loss`.
    """
    name = "multilabel_soft_margin_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    check_tensors(name, input, target)
    losses = _logit_losses(name, input, target, None)
    return reduced(_times(losses, weight).mean(-1), reduction)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` for a target of 1, and what it lacks of `margin` for one of -1.

    `reduction` is as in `mse_loss`.
    """
    reduction = chosen_reduction("hinge_embedding_loss", reduction, size_average, reduce)
    input, target = _operands("hinge_embedding_loss", input, target)
    lacking = where(target == 1, 0.0, (margin - input).clamp(min=0))
    return reduced(lacking + where(target == -1, 0.0, input), reduction)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-probability of the counts `target` under a Poisson distribution.

    `input` holds the logarithms of the rates. With `log_input=False` it holds the rates, and `eps`
    is added before their logarithm is taken. With `full`, the loss includes Stirling's estimate of
    the term that depends on the counts alone. `reduction` is as in `mse_loss`.
    """
    reduction = chosen_reduction("poisson_nll_loss", reduction, size_average, reduce)
    input, target = _operands("poisson_nll_loss", input, target)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        counts = where(target > 1, target, 1)
        stirling = counts * counts.log() - counts + (2 * math.pi * counts).log() / 2
        losses = losses + where(target > 1, stirling, 0.0)
    return reduced(losses, reduction)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-density of `target`, for the means `input` and the variances `var`.

    `var` is a number, or has the shape of `input`; it may lack the last dimension, or have sizes of
    1. A variance under `eps` counts as `eps`, and a negative one is refused. With `full`, the
    constant `log(2 * pi) / 2` is included. `reduction` is as in `mse_loss`.
    """
    name = "gaussian_nll_loss"
    reduction = chosen_reduction(name, reduction)
    check_tensors(name, input, target)
    var = var if isinstance(var, Tensor) else input.new_full(input.shape, var)
    if can_check(var) and (var < 0).any():
        raise ValueError(f"{name}: var has negative entries; pass it through softplus or exp")
    var = var.unsqueeze(-1) if var.ndim == input.ndim - 1 else var
    if var.ndim != input.ndim or any(
        n not in (1, m) for n, m in zip(var.shape, input.shape, strict=True)
    ):
        raise ValueError(
            f"{name}: var of {list(var.shape)} does not fit means of {list(input.shape)}"
        )
    var = var.detach().clamp(min=eps) + (var - var.detach())  # the floor does not stop gradients
    losses = (var.log() + (input - target).square() / var) / 2
    return reduced(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)
