"""Products with a quantized matrix, and its decoded rows. Neither makes a copy of the whole."""

from functools import partial
from typing import Any

from ...codegen.control import when
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, planner
from ...codegen.values import INT64, Value, Variable
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..layers.embedding import are_inside
from ..loops.walks import Array, DType, Shape
from .epilogues import PLAIN, Ending, Epilogue, Result, produce
from .gemm import plan_gemm, takes_ending
from .panels import Factor
from .rows import Codes, Coding, Encoding, take_rows


def quantized_linear(
    input: Array,
    codes: Array,
    scales: Array,
    bias: Array | None,
    columns: int,
    epilogue: Epilogue | None = None,
) -> Any:
    if not (input.size and codes.size):
        return NotImplemented
    dtype, shape = input.dtype, (*input.shape[:-1], len(codes))
    problem = dtype, input.size // columns, columns, codes.dtype, codes.shape
    operands = dense(input), dense(codes), dense(scales), bias if bias is None else dense(bias)
    if epilogue:
        return produce(Result.of(dtype, shape), partial(_plan, *problem), operands, epilogue)
    out, launch = empty(shape, dtype), _plan(*problem)
    assert launch is not None
    launch(*operands, out)
    return out


def dequantize(codes: Array, scales: Array, rows: Array | None) -> Any:
    """An index out of range is left to the decomposition, which raises the error."""
    rows = rows if rows is None else dense(rows)
    if not codes.size or not (rows is None or are_inside(rows, len(codes))):
        return NotImplemented
    encoding, pitch = _layout(codes.dtype, codes.shape)
    out = empty((*(codes.shape[:1] if rows is None else rows.shape), pitch), scales.dtype)
    _plan_rows(out.dtype, out.size // pitch, pitch, encoding)(
        dense(codes), dense(scales), rows, out
    )
    return out


def _layout(dtype: DType, shape: Shape) -> tuple[Encoding, int]:
    """Return the encoding of an array of codes, and the number of codes in a row."""
    encoding = Encoding(8, shape[2]) if dtype.kind == "i" else Encoding(4, 2 * shape[2])
    return encoding, shape[1] * encoding.group_size


@planner
def _plan(
    dtype: DType, tokens: int, depth: int, codes: DType, shape: Shape, ending: Ending = PLAIN
) -> Launch | None:
    encoding, pitch = _layout(codes, shape)
    product = (tokens, shape[0], depth), Factor(depth, 1), Factor(pitch, 1)
    if ending.recipe and not takes_ending(*product[:2]):
        return None
    return plan_gemm(dtype, *product, None, ending, encoding)


@planner
def _plan_rows(dtype: DType, count: int, pitch: int, encoding: Encoding) -> Launch:
    simd = Simd.of(dtype)
    effort, coding = Effort(count, 4 * count * pitch / simd.lanes), Coding.of(simd, encoding.bits)
    return decode_row.bind(simd, coding, effort=effort, pitch=pitch, size=encoding.group_size)


@Staged
def decode_row(task: Task, simd: Simd, coding: Coding, *, pitch: Value, size: Value) -> None:
    matrix, rows = take_rows(task, simd, coding, pitch, size), task.pointer(INT64)
    assert isinstance(matrix, Codes)
    row = Variable(task.unit)
    with when(rows.present):
        row.value = rows[task.unit]
    matrix.decode(row.value, pitch, 0, task.pointer(simd.stored) + task.unit * pitch)
