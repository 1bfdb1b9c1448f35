"""Finding the values that Winograd's transforms cannot take, while they are in the cache anyway.

A transform mixes all the pixels of a cell, and the unwanted ones only cancel afterwards. So a NaN,
an infinity or the rounding error of a huge value would reach outputs that never read it.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ...codegen.control import loop, when
from ...codegen.simd import Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, planner
from ...codegen.values import (
    INT64,
    Pointer,
    Value,
    Variable,
    larger,
    maximum,
    minimum,
    select,
    staged,
)
from ...runtime.arrays import empty, is_negative
from ...runtime.launcher import Launch
from ..loops.walks import Array, DType

# An outlier exceeds LARGEST, or RATIO times what is usual in its operand. The first holds however
# many of them there are, as in a map that marks the sea with -9999, and the second at any scale.
LARGEST, RATIO = 2.0**12, 2.0**16
GROUPS, SAMPLES = 4, 32  # usual is the least of the peaks of several groups of samples
SAMPLE_STEP = 2654435761  # a prime, so that the samples spread over any shape


class Guard(NamedTuple):
    """While staging: a word that turns negative at an outlier, then each operand's limit."""

    simd: Simd
    words: Pointer

    def inspect(self, operand: int, values: Pointer, count: Value) -> None:
        """Look at whole vectors of an operand. As integers, NaNs order above all magnitudes."""
        simd = self.simd
        peak = Variable(simd.splat(0).reinterpret())
        for at in loop(count, step=simd.lanes):
            peak.value = maximum(peak.value, abs(simd.load(values + at)).reinterpret())
        with when(self.words[1 + operand] < reduce_lanes(peak.value, maximum)):
            self.words[0] = -1


def guarded(dtype: DType, launch: Launch, plan_direct: Callable[[], Launch]) -> Launch:
    """Run `launch` on a guard and the operands, and then the direct method if it met an outlier.

    The guard is for the first two operands, which must be dense.
    """
    direct = cache(plan_direct)

    def run(first: Array, second: Array, *others: Array | None) -> None:
        guard = new_guard(dtype, first, second)
        launch(guard, first, second, *others)
        if is_negative(guard):
            direct()(first, second, *others)

    return run


def new_guard(dtype: DType, first: Array, second: Array) -> Array:
    """A guard with the limits of two dense operands, which has met no outlier yet."""
    guard = empty(3, np.int64)
    _plan_limits(dtype, first.size, second.size)(guard, first, second)
    return guard


@planner
def _plan_limits(dtype: DType, *sizes: int) -> Launch:
    return set_limits.bind(Simd.of(dtype), effort=Effort(1, 0), sizes=sizes)


@Staged
def set_limits(task: Task, simd: Simd, *, sizes: tuple[Value, Value]) -> None:
    words, zero = task.pointer(INT64), simd.splat(0).lane(0)
    words[0] = 0
    for position, size in enumerate(sizes, 1):
        values, limit = task.pointer(simd.stored), Variable(zero + LARGEST)
        place, (_, step) = Variable(0), divmod(staged(SAMPLE_STEP), size)
        for _ in loop(GROUPS):
            peak = Variable(zero)
            for _ in loop(SAMPLES):
                peak.value = larger(abs(values[place.value]), peak.value)
                place.value += select(place.value + step < size, step, step - size)
            bound = select(peak.value > 0, peak.value * RATIO, LARGEST)
            limit.value = minimum(limit.value, bound)
        words[position] = limit.value.reinterpret()
