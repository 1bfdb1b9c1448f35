"""Random tensors and dropout, from the reference's stream of Philox4x64-10.

A unit writes a run of the stream's words to its scratch, and then converts them a vector at a time.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...codegen.control import loop
from ...codegen.elementary import PRECISIONS, log, sine_of_turns, sqrt
from ...codegen.simd import ELEMENTS, Simd
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import BYTE, INT32, INT64, INT128, Value, minimum, select, staged
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..loops.walks import Array, DType, Shape
from .pointwise import BOOLEAN, REAL_DTYPES, apply, as_arrays, dense

MULTIPLIERS = 0xD2E7470EE14C6C93, 0xCA5A826395121157
KEY_STEPS = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B
ROUNDS = 10
BLOCK_BYTES = 32  # of the stream, for each value of the counter
RUN = 1024  # elements of a unit

Formula: TypeAlias = Callable[[Value, Value], Value]  # of fractions in [0, 1), and a setting


def uniform(key: Array, counter: Array, shape: Shape, dtype: Any) -> Any:
    return _draw(_fractions, key, counter, shape, dtype.numpy)


def normal(key: Array, counter: Array, shape: Shape, dtype: Any) -> Any:
    return _draw(_box_muller, key, counter, shape, dtype.numpy)


def dropout_mask(key: Array, counter: Array, shape: Shape, p: float) -> Any:
    return _draw(_at_least, key, counter, shape, BOOLEAN, p)


def dropout(input: Array, key: Array, counter: Array, p: float) -> Any:
    kept = dropout_mask(key, counter, input.shape, p)
    if kept is NotImplemented:
        return NotImplemented
    # Given as `out`, since the result follows the layout of the input and not that of `kept`.
    out = _scale_kept(input, kept, p, empty(input.shape, input.dtype, np.empty_like(input).strides))
    return out if out is NotImplemented else (out, kept)


def dropout_backward(grad: Any, kept: Any, p: float) -> Any:
    if not (isinstance(grad, np.ndarray) and isinstance(kept, np.ndarray)):
        return NotImplemented
    return _scale_kept(grad, kept, p, None)


def _scale_kept(input: Array, kept: Array, p: float, out: Array | None) -> Any:
    operands = as_arrays(input, kept, 1 / (1 - p) if p < 1 else 0)
    takes = (input.dtype, BOOLEAN, input.dtype) + (input.dtype,) * (out is not None)
    return apply(_scaled_if, 2, operands, out, takes=takes)


def _scaled_if(x: Value, kept: Value, scale: Value) -> Value:
    return x * select(kept.equals(0), 0, scale)


def _fractions(fractions: Value, _: Value) -> Value:
    return fractions


def _at_least(fractions: Value, bound: Value) -> Value:
    return (fractions >= bound).unsigned(BYTE)


def _box_muller(fractions: Value, _: Value) -> Value:
    """Each pair of lanes holds the fractions for a radius and for an angle."""
    lanes = range(fractions.lanes)
    radius = sqrt(log(1 - fractions.shuffle([lane & ~1 for lane in lanes])) * -2)
    # Turning back three quarters makes a cosine, and a half negates the sine. Both are exact.
    turns = (fractions - 0.75).shuffle(
        [(lane | 1) + lane % 2 * len(lanes) for lane in lanes], 0.5 - fractions
    )
    return radius * sine_of_turns(turns)


def _draw(
    formula: Formula, key: Array, counter: Array, shape: Shape, dtype: DType, setting: float = 0
) -> Any:
    is_stream = key.shape == (2,) and counter.shape == () and key.dtype == counter.dtype == np.int64
    if not is_stream or dtype not in (*REAL_DTYPES, BOOLEAN) or 0 in shape:
        return NotImplemented
    out = empty(shape, dtype)
    _plan(formula, dtype, out.size)(dense(key), counter, out, float(setting))
    return out


@planner
def _plan(formula: Formula, dtype: DType, size: int) -> Launch:
    simd = Simd.of(np.dtype(np.float32) if dtype == BOOLEAN else dtype)
    effort = Effort(ceil_div(size, RUN), size * simd.itemsize, RUN * simd.itemsize)
    return draw_run.bind(simd, formula, dtype.itemsize, effort=effort, size=size)


def _philox(words: list[Value], key: list[Value]) -> list[Value]:
    for turn in range(ROUNDS):
        keys = [key[half] + _signed(turn * step) for half, step in enumerate(KEY_STEPS)]
        first, second = (
            word.unsigned(INT128) * multiplier
            for word, multiplier in zip(words[::2], MULTIPLIERS, strict=True)
        )
        words = [
            (second >> 64).to(INT64) ^ (words[1] ^ keys[0]),
            second.to(INT64),
            (first >> 64).to(INT64) ^ (words[3] ^ keys[1]),
            first.to(INT64),
        ]
    return words


def _signed(word: int) -> int:
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)


@Staged
def draw_run(task: Task, simd: Simd, formula: Formula, itemsize: int, *, size: Value) -> None:
    key, counter = task.pointers(INT64, 2)
    out, (setting,) = task.pointer(ELEMENTS[itemsize]) + task.unit * RUN, task.reals(1)
    count, per_block = minimum(size - task.unit * RUN, RUN), BLOCK_BYTES // simd.itemsize
    stream, draw, keys = task.scratch(INT64), counter[0], [key[0], key[1]]
    for block in loop(ceil_div(count, per_block)):
        number = task.unit * (RUN // per_block) + block + 1
        for position, word in enumerate(_philox([number, draw, staged(0), staged(0)], keys)):
            stream[4 * block + position] = word

    fields = task.scratch(INT32 if simd.itemsize == 4 else INT64)
    width = PRECISIONS[simd.element].mantissa_bits + 1
    for at, mask in simd.spans(count):
        top_bits = (simd.load(fields + at) >> 8 * simd.itemsize - width) & (1 << width) - 1
        simd.store(out + at, formula(top_bits.to(simd.element) * 2.0**-width, setting), mask)
