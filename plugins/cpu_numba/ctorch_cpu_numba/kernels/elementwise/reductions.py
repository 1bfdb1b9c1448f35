"""sum, mean, amax and amin. Small ones are declined, since NumPy starts them sooner."""

import math
from collections.abc import Callable
from typing import Any

from ctorch.dispatch import host_memory

from ...codegen.tasks import planner
from ...codegen.values import maximum, minimum
from ..loops.reduce import Reduction, plan_reduction
from ..loops.walks import Array, Operand, Shape, is_walkable

SMALLEST = 4096  # elements


def reduction(rule: Reduction, averages: bool = False) -> Callable[..., Any]:
    def kernel(input: Array, dims: Shape, keepdim: bool) -> Any:
        if input.size < SMALLEST:
            return NotImplemented
        plan = _plan(rule, averages, input.itemsize, input.shape, input.strides, dims, keepdim)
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
REDUCTIONS = {op: reduction(rule, averages=op == "mean") for op, rule in RULES.items()}


def plan_row_sum(itemsize: int, rows: int, columns: int) -> Callable[..., None]:
    """A function of (matrix, total) that adds up the rows of a dense matrix that is not empty."""
    matrix, total = (Operand.dense(itemsize, (height, columns)) for height in (rows, 1))
    return plan_reduction(Reduction(), (rows, columns), [matrix], [total])


@planner
def _plan(
    rule: Reduction,
    averages: bool,
    itemsize: int,
    shape: Shape,
    strides: Shape,
    dims: Shape,
    keepdim: bool,
) -> tuple[Callable[..., None], Shape] | None:
    if not dims or dims[-1] >= len(shape) or not is_walkable(itemsize, *strides):
        return None
    kept = tuple(1 if axis in dims else size for axis, size in enumerate(shape))
    divisor = math.prod(shape[axis] for axis in dims) if averages else 1
    operands = [Operand(itemsize, strides)], [Operand.dense(itemsize, kept)]
    dropped = tuple(size for axis, size in enumerate(shape) if axis not in dims)
    return plan_reduction(rule, shape, *operands, divisor), kept if keepdim else dropped
