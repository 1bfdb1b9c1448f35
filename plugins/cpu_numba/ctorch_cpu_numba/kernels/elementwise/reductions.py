"""sum, mean, amax and amin. Small ones are left to NumPy, which starts them sooner."""

import math
from collections.abc import Callable
from contextvars import Context
from typing import Any

import numpy as np

from ctorch.dispatch import host_memory

from ...codegen.tasks import planner
from ...codegen.values import maximum, minimum
from ..loops.reduce import Reduction, add_integers, larger_integer, plan_reduction, smaller_integer
from ..loops.walks import Array, DType, Operand, Shape, is_walkable

SMALLEST = 4096  # elements

_quiet = Context()  # entering a copy of it costs far less than `errstate`
_quiet.run(np.seterr, all="ignore")


def _small_total(input: Array, dims: Shape, keepdim: bool, averages: bool) -> Any:
    """A sum of float32 in float64, where the order of terms does not show, so that plans agree."""
    if input.itemsize != 4 or not (dims and input.size and input.ndim):
        return NotImplemented
    total = np.add.reduce(input, dims, np.float64, out=..., keepdims=keepdim)
    if averages:
        total /= input.size // total.size
    return total.astype(input.dtype, "C")


def reduction(rule: Reduction, averages: bool = False) -> Callable[..., Any]:
    adds = rule == Reduction()

    def kernel(input: Array, dims: Shape, keepdim: bool) -> Any:
        if input.size < SMALLEST:
            if adds:
                return _quiet.copy().run(_small_total, input, dims, keepdim, averages)
            return NotImplemented
        plan = _plan(rule, averages, input.dtype, input.shape, input.strides, dims, keepdim)
        if plan is None:
            return NotImplemented
        run, shape = plan
        out = host_memory.empty(shape, input.dtype)
        run(input, out)
        return out

    return kernel


RULES = {
    "sum": Reduction(),
    "mean": Reduction(),
    "amax": Reduction(maximum, -math.inf),
    "amin": Reduction(minimum, math.inf),
}
INTEGER_RULES = {
    "sum": Reduction(add_integers, 0),
    "amax": Reduction(larger_integer, -(2**63)),
    "amin": Reduction(smaller_integer, 2**63 - 1),
}
REDUCTIONS = {op: reduction(rule, averages=op == "mean") for op, rule in RULES.items()}


def plan_row_sum(itemsize: int, rows: int, columns: int) -> Callable[..., None]:
    """A function of (matrix, total) that adds up the rows of a dense matrix that is not empty."""
    matrix, total = (Operand.dense(itemsize, (height, columns)) for height in (rows, 1))
    return plan_reduction(Reduction(), (rows, columns), [matrix], [total])


@planner
def _plan(
    rule: Reduction,
    averages: bool,
    dtype: DType,
    shape: Shape,
    strides: Shape,
    dims: Shape,
    keepdim: bool,
) -> tuple[Callable[..., None], Shape] | None:
    if not dims or dims[-1] >= len(shape) or not is_walkable(dtype.itemsize, *strides):
        return None
    kept = tuple(1 if axis in dims else size for axis, size in enumerate(shape))
    divisor = math.prod(shape[axis] for axis in dims) if averages else 1
    operands = (
        [Operand.of(dtype, strides)],
        [Operand.of(dtype, Operand.dense(dtype.itemsize, kept).strides)],
    )
    dropped = tuple(size for axis, size in enumerate(shape) if axis not in dims)
    return plan_reduction(rule, shape, *operands, divisor), kept if keepdim else dropped
