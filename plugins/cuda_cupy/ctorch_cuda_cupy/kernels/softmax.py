"""Softmax, its logarithm and cross-entropy, with a group of threads to each row."""

from __future__ import annotations

from functools import partial
from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, HALF_DTYPES, Kernel, dtype, int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch_cuda_cupy.generate.loops import reduction
from ctorch_cuda_cupy.generate.operands import Write
from ctorch_cuda_cupy.generate.rows import Columns, PerRow, rowwise
from ctorch_cuda_cupy.generate.source import nothing
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.faults import Fault
from ctorch_cuda_cupy.runtime.planning import Routine, declined, filling, planned

_LABEL = Fault(IndexError, "cross_entropy: target {value} is out of bounds for {size} classes")


def exponentials(value: str) -> list[str]:
    """The parts of a row's body that set `powers`, which is declared, from each `value`."""
    return [
        "powers = Exponentials<Real>::none();",
        Columns(f"powers = powers + Exponentials<Real>::of({value});"),
        "powers = over_row(powers);",
    ]


def row_sum(name: str, value: str) -> list[str]:
    """The parts of a row's body that define `name`, the sum of each `value`."""
    total = f"{name} = over_row(Sum<Real>{{{name}}}).value;"
    return [f"Real {name} = 0;", Columns(f"{name} += {value};"), total]


_POWERS = ["Exponentials<Real> powers;", *exponentials("input")]
_BODIES = {
    "softmax": [*_POWERS, Columns("result = exp(input - powers.top) / powers.total;")],
    "log_softmax": [*_POWERS, Columns("result = input - powers.top - log(powers.total);")],
    "softmax_backward": [
        *row_sum("shared", "grad * output"),
        Columns("result = output * (grad - shared);"),
    ],
    "log_softmax_backward": [
        *row_sum("shared", "grad"),
        Columns("result = grad - exp(output) * shared;"),
    ],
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


_LOSSES = [
    *_POWERS,
    """const bool counts = target != ignored && !threadIdx.x && labels.within(target, columns);
    losses = counts ? log(powers.total) - (input_at(target) - powers.top) : 0;
    logsumexp = powers.top + log(powers.total);""",
]
# The saved log-sum-exp spares a pass over the row, unless it is so large that it has lost digits.
_SLOPES = [
    "Exponentials<Real> powers = {logsumexp, 1}; if (!(fabs(logsumexp) < largest_exact)) {",
    *exponentials("input"),
    "} const Real weight = is_mean ? grad / counted : grad, share = 1 / powers.total;",
    Columns("""
        const Real slope = exp(input - powers.top) * share - (column == target);
        result = target == ignored ? 0 : slope * weight;"""),
]
_LARGEST_EXACT, _LARGEST_EXACT_FOR_HALVES = 16.0, 256.0


@planned
def cross_entropy(
    input: Layout, target: Layout, ignored: int, how: str, element: dtype | None = None
) -> Routine:
    """The op's kernel. `element` is the dtype of the loss, if that is not the input's."""
    per_row = dense(target.shape, accumulation_dtype(input.dtype))
    loss = dense(target.shape if how == "none" else (), element or input.dtype)
    losses = loss if how == "none" else per_row
    each_row = rowwise(
        "cross_entropy",
        input.shape,
        _LOSSES,
        input=input,
        target=target.unsqueezed(1),
        losses=PerRow(losses.unsqueezed(1)),
        logsumexp=PerRow(per_row.unsqueezed(1)),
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
def cross_entropy_backward(
    grad: Layout,
    input: Layout,
    target: Layout,
    logsumexp: Layout,
    ignored: int,
    how: str,
    element: dtype | None = None,
) -> Routine:
    """The op's kernel. `element` is the dtype of the result, if that is not the input's."""
    result, counted = dense(input.shape, element or input.dtype), dense((), int64)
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
        logsumexp=logsumexp.unsqueezed(1),
        counted=counted,
        result=Write(result),
        largest_exact=_LARGEST_EXACT_FOR_HALVES if result.dtype in HALF_DTYPES else _LARGEST_EXACT,
        ignored=ignored,
        is_mean=how == "mean",
    )

    def launch(grad: Array, input: Array, target: Array, logsumexp: Array, result: Array) -> None:
        total = empty(counted)
        count(target, total)
        each_row(grad, input, target, logsumexp, total, result)

    return filling(launch, 4, result)


def _mixed_cross_entropy(input: Array, *others: Any) -> Any:
    return cross_entropy(input, *others, accumulation_dtype(input.layout.dtype))


KERNELS = [
    *(Kernel(name, planned(partial(_along_rows, name)), FLOAT_DTYPES) for name in _BODIES),
    Kernel("cross_entropy", cross_entropy, FLOAT_DTYPES),
    Kernel("cross_entropy_backward", cross_entropy_backward, FLOAT_DTYPES),
    Kernel("mixed_cross_entropy", _mixed_cross_entropy, FLOAT_DTYPES),
    Kernel("mixed_cross_entropy_backward", cross_entropy_backward, FLOAT_DTYPES),
]
