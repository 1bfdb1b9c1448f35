"""Losses whose gradient is not simply that of their formula."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, Spec
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.pointwise.comparison import maximum
from ctorch.frontend.ops.pointwise.declaring import broadcast_rule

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
    gradient=(_input_gradient, _target_gradient),
    decomposition=_binary_cross_entropy,
    autocast=Precision.FULL,
    computes_in_float32=True,
)
