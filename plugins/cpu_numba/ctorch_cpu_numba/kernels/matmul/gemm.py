"""Batched matrix products: which method serves one, and what is left to add up afterwards."""

import numpy as np

from ...codegen.simd import Simd
from ...codegen.values import Value
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..loops.maps import plan_map
from ..loops.reduce import Reduction, plan_reduction
from ..loops.walks import Array, DType, Operand, Shape
from .blocks import Packing, plan_blocks
from .epilogues import PLAIN, Ending
from .panels import Factor
from .rows import Coding, Encoding
from .thin import is_thin, plan_thin

LEAST_REDUCED = 8192  # elements of a matrix that is multiplied by a vector
# A small result with a long depth is summed in chunks. These are fixed, as they order the sums.
SMALL_RESULT, CHUNK_DEPTH, MOST_CHUNKS = 1 << 15, 512, 16


def plan_gemm(
    dtype: DType,
    extents: tuple[int, int, int],
    left: Factor,
    right: Factor,
    batches: np.ndarray | None = None,
    ending: Ending = PLAIN,
    encoding: Encoding | None = None,
) -> Launch:
    """A launch of (left, right, bias or None, out) for positive (rows, columns, depth).

    `batches` has a line for each product, with the offsets of its two operands. `out` is dense.
    With an ending, which `takes_ending` must allow, its operands stand in the place of `out`.
    With an encoding, codes and scales stand in the place of `right`, and run along the depth.
    """
    (rows, columns, _), simd = extents, Simd.of(dtype)
    batches = np.zeros((1, 2), np.int64) if batches is None else batches
    if is_thin(extents, left):
        return plan_thin(dtype, extents, (left, right), batches, ending, encoding)
    if _is_matrix_vector(extents, len(batches)) and not (simd.half or encoding):
        return _plan_matrix_vector(dtype, extents, left, right)
    chunks, coding = _chunks(extents, len(batches)), encoding and Coding.of(simd, encoding.bits)
    packing = Packing(left.depth != 1, right.across != 1 or bool(coding), False, coding, chunks > 1)
    group_size = encoding.group_size if encoding else 0
    launch = plan_blocks(simd, extents, (left, right), batches, chunks, packing, ending, group_size)
    return launch if chunks == 1 else _summing(launch, dtype, chunks, rows * columns)


def takes_ending(extents: tuple[int, int, int], left: Factor, batches: int = 1) -> bool:
    if is_thin(extents, left):
        return True
    return not _is_matrix_vector(extents, batches) and _chunks(extents, batches) == 1


def plan_parameter_gradients(dtype: DType, extents: tuple[int, int, int], pitch: int) -> Launch:
    """A launch of (grad, input, grad.T @ input, the sum of grad's rows).

    The extents are the product's. The rows of `input` are `pitch` apart, and the rest is dense.
    """
    (rows, columns, depth), chunks, simd = extents, _chunks(extents, 1), Simd.of(dtype)
    strides, batches = (Factor(1, rows), Factor(1, pitch)), np.zeros((1, 2), np.int64)
    if simd.half or _is_matrix_vector(extents, 1):
        multiply, add_rows = plan_gemm(dtype, extents, *strides), plan_sum(dtype, depth, rows)

        def run(grad: Array, input: Array, out: Array, totals: Array) -> None:
            multiply(grad, input, None, out)
            add_rows(grad, totals)

        return run
    packing = Packing(True, False, True, None, chunks > 1)
    launch = plan_blocks(simd, extents, strides, batches, chunks, packing)
    launch = launch if chunks == 1 else _summing(launch, dtype, chunks, rows * columns, rows)
    return lambda grad, input, out, totals: launch(grad, input, None, out, totals)


def plan_sum(dtype: DType, rows: int, columns: int, is_widened: bool = False) -> Launch:
    """A launch of (matrix, total) that adds up the rows of a dense matrix.

    A half type is added in float32, which the matrix already holds if it `is_widened`.
    """
    matrix, total = (
        Operand.of(each, Operand.dense(each.itemsize, (height, columns)).strides)
        for each, height in ((Simd.of(dtype).dtype if is_widened else dtype, rows), (dtype, 1))
    )
    return plan_reduction(Reduction(), (rows, columns), [matrix], [total])


def _is_matrix_vector(extents: Shape, batches: int) -> bool:
    rows, columns, depth = extents
    return batches == 1 and min(rows, columns) == 1 and rows * columns * depth >= LEAST_REDUCED


def _chunks(extents: Shape, batches: int) -> int:
    rows, columns, depth = extents
    if batches > 1 or rows * columns > SMALL_RESULT or depth < 4 * CHUNK_DEPTH:
        return 1
    return min(MOST_CHUNKS, 1 << (depth // CHUNK_DEPTH).bit_length() - 1)


def _summing(launch: Launch, dtype: DType, chunks: int, *sizes: int) -> Launch:
    adders = [plan_sum(dtype, chunks, size, is_widened=True) for size in sizes]
    wide = Simd.of(dtype).dtype

    def run(*operands: Array | None) -> None:
        partials = [empty((chunks, size), wide) for size in sizes]
        launch(*operands[: -len(sizes)], *partials)
        for add_chunks, part, output in zip(adders, partials, operands[-len(sizes) :], strict=True):
            add_chunks(part, output)

    return run


def _plan_matrix_vector(
    dtype: DType, extents: tuple[int, int, int], left: Factor, right: Factor
) -> Launch:
    """Each element of the matrix is used once, so packing it would only add a pass."""
    (rows, columns, _), size = extents, dtype.itemsize
    factors = [
        Operand(size, (left.across * size, 0, left.depth * size)),
        Operand(size, (0, right.across * size, right.depth * size)),
    ]
    order = slice(None, None, -1 if rows == 1 else 1)  # the matrix first, to guide the walk
    result = Operand.dense(size, (rows, columns, 1))
    run = plan_reduction(Reduction(terms=Value.__mul__), extents, factors[order], [result])
    row = Operand.dense(size, (1, columns, 1))
    add_bias = plan_map(Value.__add__, (rows, columns, 1), [result, row], [result])

    def launch(left: Array, right: Array, bias: Array | None, out: Array) -> None:
        run(*(left, right)[order], out)
        if bias is not None:
            add_bias(out, bias, out)

    return launch
