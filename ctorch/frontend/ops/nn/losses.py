"""Losses of each element, which are one kernel in either direction."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, Spec
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.pointwise.activations import LOG_SIGMOID
from ctorch.frontend.ops.pointwise.comparison import maximum, where
from ctorch.frontend.ops.pointwise.declaring import broadcast_rule, fused_rule, pointwise

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _rule(input: Spec, target: Spec) -> Spec:
    check_same_dtype(input, target)
    return broadcast_rule(input, target)


def _logs(input: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithms of `input` and `1 - input`, kept finite."""
    return maximum(input.log(), -100.0), maximum((-input).log1p(), -100.0)


def _check_probabilities(name: str, values: Tensor) -> None:
    require(
        ((values >= 0) & (values <= 1)).all(),
        f"binary_cross_entropy: every element of the {name} must be between 0 and 1. For raw "
        "scores, use binary_cross_entropy_with_logits",
    )


def _binary_cross_entropy(input: Tensor, target: Tensor) -> Tensor:
    _check_probabilities("input", input)
    _check_probabilities("target", target)
    yes, no = _logs(input)
    return (target - 1) * no - target * yes


def _input_gradient(grad: Tensor, input: Tensor, target: Tensor) -> Tensor:
    """Large but finite at 0 and 1, where the clamped loss is flat."""
    wide = input.to(accumulation_dtype(input.dtype))
    return grad * (wide - target) / maximum(wide * (1 - wide), 1e-12)


def _target_gradient(grad: Tensor, input: Tensor) -> Tensor:
    yes, no = _logs(input)
    return grad * (no - yes)


BINARY_CROSS_ENTROPY = Operation(
    "binary_cross_entropy(input, target)",
    _rule,
    dtypes=FLOAT_DTYPES,
    gradient=(
        fused_rule("binary_cross_entropy_backward", _input_gradient, "input", "target"),
        _target_gradient,
    ),
    decomposition=_binary_cross_entropy,
    autocast=Precision.FULL,
    computes_in_float32=True,
)


def _logit_loss(input: Tensor, target: Tensor, pos_weight: Tensor | None) -> Tensor:
    positive = target if pos_weight is None else target * pos_weight
    return (target - 1) * unary(LOG_SIGMOID, -input) - positive * unary(LOG_SIGMOID, input)


def _logit_gradient(
    grad: Tensor, input: Tensor, target: Tensor, pos_weight: Tensor | None
) -> Tensor:
    """Both probabilities come from the odds of the smaller, so that neither cancels."""
    is_negative = input < 0
    odds = where(is_negative, input, -input).exp()
    larger = 1 / (1 + odds)
    yes, no = where(is_negative, odds * larger, larger), where(is_negative, larger, odds * larger)
    positive = target if pos_weight is None else target * pos_weight
    return grad * ((1 - target) * yes - positive * no)


def _logit_target_gradient(grad: Tensor, input: Tensor, pos_weight: Tensor | None) -> Tensor:
    if pos_weight is None:
        return -grad * input
    return grad * (unary(LOG_SIGMOID, -input) - pos_weight * unary(LOG_SIGMOID, input))


LOGIT_LOSS = pointwise(
    "logit_loss(input, target, pos_weight?)",
    gradient=(
        fused_rule("logit_loss_backward", _logit_gradient, "input", "target", "pos_weight?"),
        _logit_target_gradient,
        lambda grad, input, target: -grad * target * unary(LOG_SIGMOID, input),
    ),
    decomposition=_logit_loss,
    dtypes=FLOAT_DTYPES,
)

_squared_error_gradient = fused_rule(
    "squared_error_backward",
    lambda grad, input, target: grad * (2 * (input - target)),
    "input",
    "target",
)
SQUARED_ERROR = pointwise(
    "squared_error(input, target)",
    gradient=(
        _squared_error_gradient,
        lambda grad, input, target: _squared_error_gradient(grad, target, input),
    ),
    decomposition=lambda input, target: (errors := input - target) * errors,
    dtypes=FLOAT_DTYPES,
)


def _huber(input: Tensor, target: Tensor, delta: float, scale: float) -> Tensor:
    distances = (input - target).abs()
    near = distances * (0.5 * scale) * distances
    return where(distances < delta, near, (distances - 0.5 * delta) * (delta * scale))


def _huber_slope(grad: Tensor, input: Tensor, target: Tensor, delta: float, scale: float) -> Tensor:
    errors = input - target
    held = where(errors <= -delta, -delta, where(errors >= delta, delta, errors))
    return grad * (held * scale)


_huber_gradient = fused_rule("huber_backward", _huber_slope, "input", "target")
# `scale` times the Huber loss.
HUBER = pointwise(
    "huber(input, target; delta, scale)",
    gradient=(
        _huber_gradient,
        lambda grad, input, target, delta, scale: _huber_gradient(
            grad, target, input, delta, scale
        ),
    ),
    decomposition=_huber,
    dtypes=FLOAT_DTYPES,
)
