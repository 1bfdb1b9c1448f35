"""Layer and batch normalisation. Statistics are float32 for the half types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from ctorch.dispatch import FLOAT_DTYPES, Kernel, Shape
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch_cuda_cupy.generate.loops import elementwise, reduction
from ctorch_cuda_cupy.generate.operands import Number, Operand, Update, Write
from ctorch_cuda_cupy.generate.rows import MOST_SUMMED_COLUMNS, Columns, ColumnSum, PerRow, rowwise
from ctorch_cuda_cupy.kernels.softmax import row_sum
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense
from ctorch_cuda_cupy.runtime.planning import Routine, declined, filling, planned


def _affine(value: str, weight: Layout | None, bias: Layout | None = None) -> str:
    return value + (" * weight" if weight else "") + (" + bias" if bias else "")


def _parameter_gradients(
    name: str, shape: Shape, dims: Sequence[int], rstd: str, /, **operands: Operand
) -> Routine:
    term = f"term = {{grad * (input - mean) * {rstd}, grad}};"
    finish = "grad_weight = total.first; grad_bias = total.second;"
    return reduction(name, shape, dims, "Sums<Real>", term, finish, **operands)


@planned
def _layer_norm(input: Layout, weight: Layout | None, bias: Layout | None, eps: float) -> Routine:
    result = dense(input.shape, input.dtype)
    statistic = dense(input.shape[:-1], accumulation_dtype(input.dtype))
    per_row = PerRow(statistic.unsqueezed(len(statistic.shape)))
    body = [
        *row_sum("total", "input"),
        "mean = total / columns;",
        *row_sum("squares", "(input - mean) * (input - mean)"),
        "rstd = rsqrt(squares / columns + eps);",
        Columns(f"result = {_affine('(input - mean) * rstd', weight, bias)};"),
    ]
    launch = rowwise(
        "layer_norm",
        input.shape,
        body,
        input=input,
        weight=weight,
        bias=bias,
        eps=float(eps),
        result=Write(result),
        mean=per_row,
        rstd=per_row,
    )
    return filling(launch, 3, result, statistic, statistic)


@planned
def _layer_norm_backward(
    grad: Layout, input: Layout, weight: Layout | None, mean: Layout, rstd: Layout, eps: float
) -> Routine:
    shape, last = input.shape, len(input.shape) - 1
    result, feature = dense(shape, input.dtype), dense(shape[-1:], mean.dtype)
    saved = {
        "grad": grad,
        "input": input,
        "mean": mean.unsqueezed(last),
        "rstd": rstd.unsqueezed(last),
    }
    scaled = _affine("grad", weight)
    body = [
        "auto sums = Sums<Real>::none();",
        Columns(f"sums = sums + Sums<Real>{{{scaled}, {scaled} * (input - mean)}};"),
        "sums = over_row(sums);",
        "const Real shift = sums.first / columns, tilt = sums.second * rstd * rstd / columns;",
        Columns(f"result = ({scaled} - shift - (input - mean) * tilt) * rstd;"),
    ]
    operands: dict[str, Operand] = {"grad": grad, "input": input, "weight": weight}
    operands |= {**saved, "result": Write(result)}
    names = ("grad_weight", "grad_bias")
    if shape[-1] <= MOST_SUMMED_COLUMNS:
        body.append(Columns("grad_weight = grad * (input - mean) * rstd; grad_bias = grad;"))
        operands |= dict.fromkeys(names, ColumnSum(feature))
        at_once = rowwise("layer_norm_backward", shape, body, **operands)
        return filling(at_once, 5, result, feature, feature)
    to_input = rowwise("layer_norm_backward", shape, body, **operands)
    to_parameters = _parameter_gradients(
        "layer_norm_sums",
        shape,
        range(last),
        "rstd",
        **saved,
        **dict.fromkeys(names, Write(feature)),
    )

    def launch(
        grad: Array, input: Array, weight: Array, mean: Array, rstd: Array, *out: Array
    ) -> None:
        to_input(grad, input, weight, mean, rstd, out[0])
        to_parameters(grad, input, mean, rstd, *out[1:])

    return filling(launch, 5, result, feature, feature)


def _per_channel(input: Layout, **layouts: Layout | None) -> dict[str, Operand]:
    trailing = range(1, len(input.shape) - 1)
    return {name: each and each.unsqueezed(*trailing) for name, each in layouts.items()}


def _written_per_channel(input: Layout, layout: Layout, *names: str) -> dict[str, Operand]:
    return dict.fromkeys(names, Write(layout.unsqueezed(*range(1, len(input.shape) - 1))))


def _other_dims(input: Layout) -> Shape:
    return (0, *range(2, len(input.shape)))


def _normalising(
    input: Layout,
    weight: Layout | None,
    bias: Layout | None,
    mean: Layout,
    variance: Layout,
    eps: float,
) -> Routine:
    result = dense(input.shape, input.dtype, input.image_order)
    value = _affine("(input - mean) * rsqrt(variance + eps)", weight, bias)
    channels = _per_channel(input, weight=weight, bias=bias, mean=mean, variance=variance)
    operands = {"input": input, **channels, "result": Write(result), "eps": float(eps)}
    return filling(
        elementwise("batch_norm", input.shape, f"result = {value};", **operands), 5, result
    )


@planned
def _batch_norm(input: Layout, weight: Layout | None, bias: Layout | None, eps: float) -> Routine:
    if not input.size:
        return declined
    statistic = dense(input.shape[1:2], accumulation_dtype(input.dtype))
    finish = "mean = total.mean; variance = total.squares / total.count;"
    recipe = "Moments<Real>", "term = Total::of(input);", finish
    written = _written_per_channel(input, statistic, "mean", "variance")
    launch = reduction("moments", input.shape, _other_dims(input), *recipe, input=input, **written)
    moments = filling(launch, 1, statistic, statistic)
    normalise = _normalising(input, weight, bias, statistic, statistic, eps)

    def routine(input: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, ...]:
        mean, variance = moments(input)
        return normalise(input, weight, bias, mean, variance), mean, variance

    return routine


@planned
def _batch_norm_backward(
    grad: Layout, input: Layout, weight: Layout | None, mean: Layout, variance: Layout, eps: float
) -> Routine:
    shape, dims = input.shape, _other_dims(input)
    result, channel = dense(shape, input.dtype, input.image_order), dense(mean.shape, mean.dtype)
    saved = {"grad": grad, "input": input, **_per_channel(input, mean=mean, variance=variance)}
    saved["eps"] = float(eps)
    written = _written_per_channel(input, channel, "grad_weight", "grad_bias")
    rstd = "rsqrt(variance + eps)"
    to_parameters = _parameter_gradients("batch_norm_sums", shape, dims, rstd, **saved, **written)
    residual = f"(grad - (grad_bias + (input - mean) * {rstd} * grad_weight) * share) * {rstd}"
    to_input = elementwise(
        "batch_norm_backward",
        shape,
        f"result = {_affine(residual, weight)};",
        **saved,
        **_per_channel(input, weight=weight, grad_weight=channel, grad_bias=channel),
        result=Write(result),
        share=1 / max(prod(shape[dim] for dim in dims), 1),
    )

    def launch(
        grad: Array, input: Array, weight: Array, mean: Array, variance: Array, *out: Array
    ) -> None:
        to_parameters(grad, input, mean, variance, *out[1:])
        to_input(grad, input, mean, variance, weight, *out[1:], out[0])

    return filling(launch, 5, result, channel, channel)


@lru_cache(maxsize=2048)
def _updating(running_mean: Layout, running_var: Layout, mean: Layout, variance: Layout) -> Routine:
    body = """
        running_mean += (mean - running_mean) * momentum;
        running_var += (variance * correction - running_var) * momentum;"""
    return elementwise(
        "batch_norm_update",
        mean.shape,
        body,
        running_mean=Update(running_mean),
        running_var=Update(running_var),
        mean=mean,
        variance=variance,
        momentum=Number(mean.dtype),
        correction=Number(mean.dtype),
    )


def _batch_norm_update_(
    running_mean: Array,
    running_var: Array,
    mean: Array,
    variance: Array,
    momentum: float,
    count: int,
) -> None:
    launch = _updating(running_mean.layout, running_var.layout, mean.layout, variance.layout)
    launch(running_mean, running_var, mean, variance, momentum, count / (count - 1))


KERNELS = [
    Kernel("layer_norm", _layer_norm, FLOAT_DTYPES),
    Kernel("layer_norm_backward", _layer_norm_backward, FLOAT_DTYPES),
    Kernel("batch_norm", _batch_norm, FLOAT_DTYPES),
    Kernel("batch_norm_backward", _batch_norm_backward, FLOAT_DTYPES),
    Kernel("batch_norm_inference", planned(_normalising), FLOAT_DTYPES),
    Kernel("batch_norm_update_", _batch_norm_update_, FLOAT_DTYPES),
]
