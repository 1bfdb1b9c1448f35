"""Group normalisation: layer normalisation of each group of channels, with a scale for each."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from ctorch.dispatch import Spec, float32, float64
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.nn.fused import check_saved
from ctorch.frontend.ops.nn.layer_norm import LAYER_NORM, LAYER_NORM_BACKWARD

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _rule(
    input: Spec, weight: Spec | None, bias: Spec | None, groups: int, eps: float
) -> tuple[Spec, ...]:
    if input.ndim < 2 or groups < 1 or input.shape[1] % groups:
        raise RuntimeError(
            f"expected [batch, channels, ...] with channels divisible into {groups} groups, got "
            f"shape {list(input.shape)}"
        )
    for each in filter(None, (weight, bias)):
        check_same_dtype(input, each)
        if each.shape != input.shape[1:2]:
            raise RuntimeError(
                f"this input needs parameters of shape {[input.shape[1]]}, got {list(each.shape)}"
            )
    statistic = Spec.dense((input.shape[0], groups), input.dtype)
    return Spec.dense(input.shape, input.dtype), statistic, statistic


def _backward_rule(
    grad: Spec, input: Spec, weight: Spec | None, mean: Spec, rstd: Spec, groups: int, eps: float
) -> tuple[Spec, ...]:
    results = _rule(input, weight, None, groups, eps)
    check_saved((grad, mean, rstd), results)
    per_channel = Spec.dense(input.shape[1:2], input.dtype)
    return results[0], per_channel, per_channel


def _rows(input: Tensor, groups: int) -> Tensor:
    return input.reshape(len(input), groups, prod(input.shape[1:]) // groups)


def _spread(per_channel: Tensor, input: Tensor) -> Tensor:
    return per_channel.view(input.shape[1], *[1] * (input.ndim - 2))


def _group_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    rows, mean, rstd = call(LAYER_NORM, _rows(input, groups), None, None, eps)
    output = rows.view(input.shape)
    output = output if weight is None else output * _spread(weight, input)
    return output if bias is None else output + _spread(bias, input), mean, rstd


def _group_norm_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    rows = _rows(input, groups)
    scaled = _rows(grad if weight is None else grad * _spread(weight, input), groups)
    grad_rows = call(LAYER_NORM_BACKWARD, scaled, rows, None, mean, rstd, eps)[0]
    if is_grad_enabled():  # the saved statistics have no graph
        normal = call(LAYER_NORM, rows, None, None, eps)[0]
    else:
        normal = (rows - mean.unsqueeze(2)) * rstd.unsqueeze(2)
    others = (0, *range(2, input.ndim))
    grad_weight = (grad * normal.reshape(input.shape)).sum(others)
    return grad_rows.view(input.shape), grad_weight, grad.sum(others)


# `mean` and `rstd` are [batch, groups]. The results for a channels-last input may be so too. The
# backward op gives all three gradients, also where there is no weight.
GROUP_NORM = Operation(
    "group_norm(input, weight?, bias?; groups, eps) -> (result, mean, rstd)",
    _rule,
    dtypes=(float32, float64),
    gradient=lambda grad, input, weight, mean, rstd, groups, eps: call(
        GROUP_NORM_BACKWARD, grad, input, weight, mean, rstd, groups, eps
    ),
    decomposition=_group_norm,
)
GROUP_NORM_BACKWARD = Operation(
    "group_norm_backward(grad, input, weight?, mean, rstd; groups, eps)"
    " -> (grad_input, grad_weight, grad_bias)",
    _backward_rule,
    dtypes=(float32, float64),
    decomposition=_group_norm_backward,
)
