"""Softmax, its logarithm and cross-entropy, with a group of threads to each row."""

from __future__ import annotations

from functools import partial
from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, Kernel, int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch_cuda_cupy.generate.loops import reduction, rowwise
from ctorch_cuda_cupy.generate.operands import Write
from ctorch_cuda_cupy.generate.source import nothing
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.faults import Fault
from ctorch_cuda_cupy.runtime.planning import Routine, declined, filling, planned

_LABEL = Fault(IndexError, "cross_entropy: target {value} is out of bounds for {size} classes")


def exponentials(value: str) -> str:
    """Statements that define `powers` for the row of `value`, an expression in `column`."""
    return f"""
        auto powers = Exponentials<Real>::none();
        FOR_COLUMNS powers = powers + Exponentials<Real>::of({value});
        powers = over_row(powers);"""


def row_sum(name: str, value: str) -> str:
    """Statements that define `name`, the row's sum of `value`."""
    return f"""
        Real {name} = 0;
        FOR_COLUMNS {name} += {value};
        {name} = over_row(Sum<Real>{{{name}}}).value;"""


_POWERS = exponentials("input[column]")
_BODIES = {
    "softmax": _POWERS
    + "FOR_COLUMNS result.set(column, exp(input[column] - powers.top) / powers.total);",
    "log_softmax": _POWERS
    + "FOR_COLUMNS result.set(column, input[column] - powers.top - log(powers.total));",
    "softmax_backward": row_sum("shared", "grad[column] * output[column]")
    + "FOR_COLUMNS result.set(column, output[column] * (grad[column] - shared));",
    "log_softmax_backward": row_sum("shared", "grad[column]")
    + "FOR_COLUMNS result.set(column, grad[column] - exp(output[column]) * shared);",
}


def _along_rows(name: str, *arguments: Any) -> Routine:
    *layouts, dim = arguments
    shape = layouts[0].shape
    if dim != len(shape) - 1:  # the decomposition reads neighbouring memory; a row here would not
        return declined
    result = dense(shape, layouts[0].dtype)
    operands = zip(("grad", "output") if len(layouts) == 2 else ("input",), layouts, strict=True)
    launch = rowwise(name, shape, _BODIES[name], **dict(operands), result=Write(result))
    return filling(launch, len(layouts), result)


_LOSSES = f"""{_POWERS}
    if (threadIdx.x) return;
    const long long label = target[0];
    const bool counts = label != ignored && labels.within(label, columns);
    losses.set(0, counts ? log(powers.total) - (input[label] - powers.top) : 0);
    logsumexp.set(0, powers.top + log(powers.total));"""
# The saved log-sum-exp would lose digits beside large scores, and the row is read anyway.
_SLOPES = f"""{_POWERS}
    const long long label = target[0];
    Real weight = grad[0];
    if constexpr (is_mean) weight /= counted[0];
    FOR_COLUMNS {{
        const Real slope = exp(input[column] - powers.top) / powers.total - (column == label);
        result.set(column, label == ignored ? 0 : slope * weight);
    }}"""


@planned
def _cross_entropy(input: Layout, target: Layout, ignored: int, how: str) -> Routine:
    per_row = dense(target.shape, accumulation_dtype(input.dtype))
    loss = dense(target.shape if how == "none" else (), input.dtype)
    losses = loss if how == "none" else per_row
    each_row = rowwise(
        "cross_entropy",
        input.shape,
        _LOSSES,
        input=input,
        target=target.unsqueezed(1),
        losses=Write(losses.unsqueezed(1)),
        logsumexp=Write(per_row.unsqueezed(1)),
        ignored=ignored,
        labels=_LABEL,
    )
    if how == "none":
        return filling(each_row, 2, loss, per_row)
    add_up = reduction(
        "total_loss",
        target.shape,
        (0,),
        "Sums<Real, Index>",
        "term = {losses, target != ignored};",
        "loss = is_mean ? total.first / total.second : total.first;",
        losses=losses,
        target=target,
        loss=Write(loss),
        ignored=ignored,
        is_mean=how == "mean",
    )

    def launch(input: Array, target: Array, loss: Array, logsumexp: Array) -> None:
        rows = empty(losses)
        each_row(input, target, rows, logsumexp)
        add_up(rows, target, loss)

    return filling(launch, 2, loss, per_row)


@planned
def _cross_entropy_backward(
    grad: Layout, input: Layout, target: Layout, _: Layout, ignored: int, how: str
) -> Routine:
    result, counted = dense(input.shape, input.dtype), dense((), int64)
    count: Routine = nothing
    if how == "mean":
        recipe = "Sum<Index>", "term = {target != ignored};", "counted = total.value;"
        count = reduction(
            "count_labels",
            target.shape,
            (0,),
            *recipe,
            target=target,
            counted=Write(counted),
            ignored=ignored,
        )
    each_row = rowwise(
        "cross_entropy_backward",
        input.shape,
        _SLOPES,
        grad=grad.unsqueezed(len(grad.shape)),
        input=input,
        target=target.unsqueezed(1),
        counted=counted,
        result=Write(result),
        ignored=ignored,
        is_mean=how == "mean",
    )

    def launch(grad: Array, input: Array, target: Array, result: Array) -> None:
        total = empty(counted)
        count(target, total)
        each_row(grad, input, target, total, result)

    return filling(launch, 3, result)


KERNELS = [
    *(Kernel(name, planned(partial(_along_rows, name)), FLOAT_DTYPES) for name in _BODIES),
    Kernel("cross_entropy", _cross_entropy, FLOAT_DTYPES),
    Kernel("cross_entropy_backward", _cross_entropy_backward, FLOAT_DTYPES),
]
