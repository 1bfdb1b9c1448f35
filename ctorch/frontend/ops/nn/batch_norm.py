"""Batch normalisation. Channels are dimension 1, and statistics run over all the others."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, HALF_DTYPES, Shape, Spec, float32
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.mutation import check_write
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.modes import get_mode, set_mode
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.nn.fused import check_saved

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def check_parameter_dtypes(input: Spec, *parameters: Spec | None) -> None:
    """Half-precision activations may come with float32 parameters, as they do under autocast."""
    mixed = input.dtype in HALF_DTYPES
    check_same_dtype(
        input, *(spec for spec in parameters if not (spec and mixed and spec.dtype is float32))
    )


def _check_channels(input: Spec, *per_channel: Spec | None) -> Spec:
    check_parameter_dtypes(input, *per_channel)
    if input.ndim < 2:
        raise RuntimeError(f"expected [batch, channels, ...], got shape {list(input.shape)}")
    for spec in per_channel:
        if spec is not None and spec.shape != input.shape[1:2]:
            raise RuntimeError(
                f"an input of shape {list(input.shape)} has {input.shape[1]} channels, but the "
                f"layer's parameters and statistics have shape {list(spec.shape)}"
            )
    return Spec.dense(input.shape, input.dtype)


def _rule(input: Spec, weight: Spec | None, bias: Spec | None, eps: float) -> tuple[Spec, ...]:
    statistic = Spec.dense(input.shape[1:2], accumulation_dtype(input.dtype))
    return _check_channels(input, weight, bias), statistic, statistic


def _backward_rule(
    grad: Spec, input: Spec, weight: Spec | None, mean: Spec, variance: Spec, eps: float
) -> tuple[Spec, ...]:
    results = _rule(input, weight, None, eps)
    check_saved((grad, mean, variance), results)
    return results


def _other_dims(input: Tensor) -> Shape:
    return (0, *range(2, input.ndim))


def _spread(per_channel: Tensor, input: Tensor) -> Tensor:
    return per_channel.view(len(per_channel), *[1] * (input.ndim - 2))


def _moments(input: Tensor) -> tuple[Tensor, Tensor]:
    mean = input.mean(_other_dims(input))
    centred = input - _spread(mean, input)
    return mean, (centred * centred).mean(_other_dims(input))


def _normalise(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    eps: float,
) -> Tensor:
    scale = (variance + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    output = (input.contiguous() - _spread(mean, input)) * _spread(scale, input)
    return output if bias is None else output + _spread(bias, input)


def _batch_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = _moments(input)
    return _normalise(input, weight, bias, mean, variance, eps), mean, variance


def _batch_norm_backward(
    grad: Tensor, input: Tensor, weight: Tensor | None, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    if is_differentiated(input):  # the saved statistics have no graph
        mean, variance = _moments(input)
    dims, count = _other_dims(input), input.shape[0] * prod(input.shape[2:])
    normal = _normalise(input, None, None, mean, variance, eps)
    grad_weight, grad_bias = (grad * normal).sum(dims), grad.sum(dims)
    residual = grad - normal * _spread(grad_weight / count, input)
    return (
        _normalise(residual, weight, None, grad_bias / count, variance, eps),
        grad_weight,
        grad_bias,
    )


BATCH_NORM = Operation(
    "batch_norm(input, weight?, bias?; eps) -> (result, mean, variance)",
    _rule,
    dtypes=FLOAT_DTYPES,
    gradient=lambda grad, input, weight, mean, variance, eps: call(
        BATCH_NORM_BACKWARD, grad, input, weight, mean, variance, eps
    ),
    decomposition=_batch_norm,
    computes_in_float32=True,
)
BATCH_NORM_BACKWARD = Operation(
    "batch_norm_backward(grad, input, weight?, mean, variance; eps)"
    " -> (grad_input, grad_weight, grad_bias)",
    _backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_batch_norm_backward,
    computes_in_float32=True,
)
BATCH_NORM_INFERENCE = Operation(
    "batch_norm_inference(input, weight?, bias?, mean, variance; eps)",
    lambda *arguments: _check_channels(*arguments[:-1]),
    dtypes=FLOAT_DTYPES,
    decomposition=_normalise,
    computes_in_float32=True,
)


def _update(
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: float | Tensor,
    count: int,
) -> None:
    running_mean.add_((mean - running_mean) * momentum)
    running_var.add_((variance * (count / (count - 1)) - running_var) * momentum)


# `mean` and `variance` are those of `count` values per channel.
BATCH_NORM_UPDATE_ = Operation(
    "batch_norm_update_(running_mean!, running_var!, mean, variance; momentum, count)",
    lambda *arguments: None,
    dtypes=FLOAT_DTYPES,
    decomposition=_update,
)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Give each channel mean 0 and variance 1, then scale by `weight` and shift by `bias`.

    `input` is [batch, channels, ...], and the other tensors are [channels]. In `training`, it uses
    the batch's statistics, and moves `running_mean` and `running_var` in place towards them by the
    share `momentum`, unless both are None. Otherwise it uses those two. `eps` is added to the
    variance.
    """
    shape = input._handle.shape
    if len(shape) < 2:
        raise ValueError(f"batch_norm: expected [batch, channels, ...], got shape {list(shape)}")
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise RuntimeError("batch_norm: give both running statistics; evaluation needs them")
    if not training:
        output = call(BATCH_NORM_INFERENCE, input, weight, bias, running_mean, running_var, eps)
        return in_layout_of(output, input)
    count = shape[0] * prod(shape[2:])
    if count == 1:
        raise ValueError(
            f"batch_norm: training needs more than 1 value per channel, got shape {list(shape)}. "
            "Use a larger batch, drop_last=True, or eval()"
        )
    output, mean, variance = call(BATCH_NORM, input, weight, bias, eps)
    if running_mean is not None and running_var is not None and count:
        if not running_mean._handle.shape == running_var._handle.shape == shape[1:2]:
            raise RuntimeError(
                f"batch_norm: an input of shape {list(shape)} has {shape[1]} channels, but the "
                f"running statistics have shape {list(running_mean.shape)}"
            )
        if handler_of(mean):  # no_grad does not stop tangents
            mean, variance = mean.detach(), variance.detach()
        statistics = running_mean, running_var, mean, variance
        mode = get_mode()
        set_mode(mode.with_grad(False))  # cheaper than `with no_grad()`
        try:
            if isinstance(momentum, handles.Tensor):
                _update(*statistics, momentum, count)
            else:
                for each in (running_mean, running_var):
                    check_write("batch_norm", each, False)
                call(BATCH_NORM_UPDATE_, *statistics, float(momentum), count)
        finally:
            set_mode(mode)
    return in_layout_of(output, input)
