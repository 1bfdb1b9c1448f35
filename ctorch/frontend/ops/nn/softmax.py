"""Softmax, its logarithm, and cross-entropy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctorch.dispatch import FLOAT_DTYPES, Spec, dtype, int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision
from ctorch.frontend.core.size import taking_axis, wrap_dim
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.pointwise.comparison import where

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _same_shape(input: Spec, *_: object) -> Spec:
    return Spec.dense(input.shape, input.dtype)


def _below_zero(input: Tensor, dim: int) -> Tensor:
    """`input` less its maximum, so that `exp` cannot overflow."""
    input = input.contiguous()
    return input - input.detach().amax(dim, True) if input.numel() else input


def _softmax(input: Tensor, dim: int) -> Tensor:
    powers = _below_zero(input, dim).exp()
    return powers / powers.sum(dim, True)


def _log_softmax(input: Tensor, dim: int) -> Tensor:
    shifted = _below_zero(input, dim)
    return shifted - shifted.exp().sum(dim, True).log()


SOFTMAX = Operation(
    "softmax(input; dim)",
    _same_shape,
    dtypes=FLOAT_DTYPES,
    gradient=(lambda grad, result, dim: call(SOFTMAX_BACKWARD, grad, result, dim),),
    decomposition=_softmax,
    computes_in_float32=True,
)
SOFTMAX_BACKWARD = Operation(
    "softmax_backward(grad, output; dim)",
    _same_shape,
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, output, dim: output * (grad - (grad * output).sum(dim, True)),
    computes_in_float32=True,
)
LOG_SOFTMAX = Operation(
    "log_softmax(input; dim)",
    _same_shape,
    dtypes=FLOAT_DTYPES,
    gradient=(lambda grad, result, dim: call(LOG_SOFTMAX_BACKWARD, grad, result, dim),),
    decomposition=_log_softmax,
    computes_in_float32=True,
)
LOG_SOFTMAX_BACKWARD = Operation(
    "log_softmax_backward(grad, output; dim)",
    _same_shape,
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, output, dim: grad.contiguous() - output.exp() * grad.sum(dim, True),
    computes_in_float32=True,
)


def _along(op: Operation, input: Tensor, dim: int, dtype: dtype | None) -> Tensor:
    if dtype is not None:  # it overrules autocast
        return _along(op, input.to(dtype), dim, None).to(dtype)
    dim = wrap_dim(op.name, dim, input.ndim)
    return call(op, input, dim) if input.ndim else as_base(call(op, input.view(1), 0).view(()))


@taking_axis
def softmax(input: Tensor, dim: int, dtype: dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`. With `dtype`, the input is cast first."""
    return _along(SOFTMAX, input, dim, dtype)


@taking_axis
def log_softmax(input: Tensor, dim: int, dtype: dtype | None = None) -> Tensor:
    """The logarithm of `softmax` along `dim`, without its underflow. `dtype` casts the input."""
    return _along(LOG_SOFTMAX, input, dim, dtype)


def check_labels(input: Spec | Tensor, target: Spec | Tensor) -> None:
    """Raise unless `input` is [examples, classes] and `target` has a label for each example."""
    if input.ndim != 2 or target.ndim != 1:
        raise RuntimeError(
            f"scores of shape {list(input.shape)} need a target without the class dimension, "
            f"got {list(target.shape)}"
        )
    if input.shape[0] != target.shape[0]:
        raise ValueError(f"got {input.shape[0]} rows of scores but {target.shape[0]} targets")
    if target.dtype is not int64:
        raise RuntimeError(f"class labels must be int64, got {target.dtype.name}; use long()")


def _cross_entropy_rule(
    input: Spec, target: Spec, ignore_index: int, reduction: str
) -> tuple[Spec, Spec]:
    check_labels(input, target)
    loss = Spec.dense(target.shape if reduction == "none" else (), input.dtype)
    return loss, Spec.dense(target.shape, accumulation_dtype(input.dtype))


def at_labels(scores: Tensor, target: Tensor, counted: Tensor) -> Tensor:
    """`scores[i, target[i]]` for each row, and an arbitrary score where it is not `counted`."""
    rows, classes = scores.shape
    # A negative label must not count from the end, so it is sent past the end instead.
    labels = where(counted, where(target < 0, classes, target), 0)
    try:
        return scores[arange(rows, device=scores.device), labels]
    except IndexError:
        wrong = target[counted & ((target < 0) | (target >= classes))][0].item()
        raise IndexError(
            f"target {wrong} is out of bounds for {classes} classes; a label must be in "
            f"[0, {classes - 1}] or equal ignore_index"
        ) from None


def _cross_entropy(
    input: Tensor, target: Tensor, ignore_index: int, reduction: str
) -> tuple[Tensor, Tensor]:
    counted = target != ignore_index
    largest = input.amax(1, True)
    shifted = input - largest
    log_total = shifted.exp().sum(1).log()
    loss = where(counted, log_total - at_labels(shifted, target, counted), 0.0)
    if reduction != "none":
        loss = loss.sum() / counted.sum() if reduction == "mean" else loss.sum()
    return loss, log_total + largest.squeeze(1)


def _cross_entropy_backward(
    grad: Tensor, input: Tensor, target: Tensor, _: Tensor, ignore_index: int, reduction: str
) -> Tensor:
    # The saved log-sum-exp has no graph, so using it here would break second derivatives.
    counted = target != ignore_index
    weights = where(counted, grad / counted.sum() if reduction == "mean" else grad, 0.0)
    is_label = target.unsqueeze(1) == arange(input.shape[1], device=input.device)
    slopes = (softmax(input, 1) - is_label.to(input.dtype)) * weights.unsqueeze(1)
    return where(counted.unsqueeze(1), slopes, 0.0)


CROSS_ENTROPY = Operation(
    "cross_entropy(input, target; ignore_index, reduction) -> (loss, logsumexp)",
    _cross_entropy_rule,
    dtypes=FLOAT_DTYPES,
    gradient=(
        lambda grad, input, target, logsumexp, ignore_index, reduction: call(
            CROSS_ENTROPY_BACKWARD, grad, input, target, logsumexp, ignore_index, reduction
        ),
    ),
    decomposition=_cross_entropy,
    autocast=Precision.FULL,
    computes_in_float32=True,
)
CROSS_ENTROPY_BACKWARD = Operation(
    "cross_entropy_backward(grad, input, target, logsumexp; ignore_index, reduction)",
    lambda grad, input, *_: _same_shape(input),
    dtypes=FLOAT_DTYPES,
    decomposition=_cross_entropy_backward,
    computes_in_float32=True,
)


def _mixed_cross_entropy_rule(input: Spec, *others: Any) -> tuple[Spec, Spec]:
    return _cross_entropy_rule(input._replace(dtype=accumulation_dtype(input.dtype)), *others)


def _widened(input: Tensor) -> Tensor:
    return input.to(accumulation_dtype(input.dtype))


# `cross_entropy` with a float32 loss for half-precision scores. See `Backend.mixes_precisions`.
MIXED_CROSS_ENTROPY = Operation(
    "mixed_cross_entropy(input, target; ignore_index, reduction) -> (loss, logsumexp)",
    _mixed_cross_entropy_rule,
    dtypes=FLOAT_DTYPES,
    gradient=(
        lambda grad, input, target, logsumexp, ignore_index, reduction: call(
            MIXED_CROSS_ENTROPY_BACKWARD, grad, input, target, logsumexp, ignore_index, reduction
        ),
    ),
    decomposition=lambda input, *others: call(CROSS_ENTROPY, _widened(input), *others),
)
MIXED_CROSS_ENTROPY_BACKWARD = Operation(
    "mixed_cross_entropy_backward(grad, input, target, logsumexp; ignore_index, reduction)",
    lambda grad, input, *_: _same_shape(input),
    dtypes=FLOAT_DTYPES,
    decomposition=lambda grad, input, *others: call(
        CROSS_ENTROPY_BACKWARD, grad, _widened(input), *others
    ).to(input.dtype),
)
