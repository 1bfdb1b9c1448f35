"""Layer normalisation, over the last dimension."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, Spec
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.ops.nn.batch_norm import check_parameter_dtypes
from ctorch.frontend.ops.nn.fused import check_saved

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _rule(input: Spec, weight: Spec | None, bias: Spec | None, eps: float) -> tuple[Spec, ...]:
    check_parameter_dtypes(input, weight, bias)
    if not input.ndim or any(spec and spec.shape != input.shape[-1:] for spec in (weight, bias)):
        raise RuntimeError(
            f"the weight and the bias must be as long as the last dimension of {list(input.shape)}"
        )
    statistic = Spec.dense(input.shape[:-1], accumulation_dtype(input.dtype))
    return Spec.dense(input.shape, input.dtype), statistic, statistic


def _backward_rule(
    grad: Spec, input: Spec, weight: Spec | None, mean: Spec, rstd: Spec, eps: float
) -> tuple[Spec, ...]:
    results = _rule(input, weight, None, eps)
    check_saved((grad, mean, rstd), results)
    per_feature = Spec.dense(input.shape[-1:], mean.dtype)
    return results[0], per_feature, per_feature


def _statistics(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    mean = input.mean(-1)
    centred = input - mean.unsqueeze(-1)
    return mean, ((centred * centred).mean(-1) + eps).rsqrt()


def _standardised(input: Tensor, mean: Tensor, rstd: Tensor) -> Tensor:
    return (input.contiguous() - mean.unsqueeze(-1)) * rstd.unsqueeze(-1)


def _layer_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    mean, rstd = _statistics(input, eps)
    output = _standardised(input, mean, rstd)
    output = output if weight is None else output * weight
    return output if bias is None else output + bias, mean, rstd


def _layer_norm_backward(
    grad: Tensor, input: Tensor, weight: Tensor | None, mean: Tensor, rstd: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    if is_grad_enabled():  # the saved statistics have no graph
        mean, rstd = _statistics(input, eps)
    normal = _standardised(input, mean, rstd)
    scaled = grad if weight is None else grad * weight
    residual = scaled - normal * (scaled * normal).mean(-1, True)
    features = input.shape[-1:]
    return (
        _standardised(residual, scaled.mean(-1), rstd),
        (grad * normal).sum_to_size(features),
        grad.sum_to_size(features),
    )


# `mean` and `rstd`, which is 1 / sqrt(biased variance + eps), have the input's shape less its last
# dimension. They, `grad_weight` and `grad_bias` are float32 for a half-precision input, whose
# weight and bias may be float32 too. Operands have any strides and results are contiguous. The
# backward op gives all three gradients, also where there is no weight.
LAYER_NORM = Operation(
    "layer_norm(input, weight?, bias?; eps) -> (result, mean, rstd)",
    _rule,
    dtypes=FLOAT_DTYPES,
    gradient=lambda grad, input, weight, mean, rstd, eps: call(
        LAYER_NORM_BACKWARD, grad, input, weight, mean, rstd, eps
    ),
    decomposition=_layer_norm,
    computes_in_float32=True,
)
LAYER_NORM_BACKWARD = Operation(
    "layer_norm_backward(grad, input, weight?, mean, rstd; eps)"
    " -> (grad_input, grad_weight, grad_bias)",
    _backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_layer_norm_backward,
    computes_in_float32=True,
)
