"""Matrix products. An operand is copied only if no transposition or batch stride describes it."""

from __future__ import annotations

from math import prod
from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, NUMERIC_DTYPES, Kernel, Shape
from ctorch.dispatch.spec import view_strides
from ctorch_cuda_cupy.generate.loops import reduction
from ctorch_cuda_cupy.generate.operands import Write, wide_type
from ctorch_cuda_cupy.generate.source import nothing
from ctorch_cuda_cupy.kernels.copies import copy_as, copying, filler, itself
from ctorch_cuda_cupy.kernels.reductions import summing
from ctorch_cuda_cupy.runtime import cublas, cublaslt
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, filling, planned


def as_matrices(layout: Layout) -> cublas.Matrix | None:
    """How cuBLAS can read the last two dimensions in place, if it can."""
    (*batch, rows, columns), (*steps, down, across) = layout.shape, layout.strides
    merged = view_strides(tuple(batch), tuple(steps), (prod(batch),))
    if merged is None:
        return None
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return cublas.Matrix(layout.dtype, False, down if rows > 1 else columns, merged[0])
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return cublas.Matrix(layout.dtype, True, across if columns > 1 else rows, merged[0])
    return None


def readable(layout: Layout) -> tuple[Layout, Routine]:
    """A layout that `as_matrices` accepts, and the routine that gives an array that layout."""
    if as_matrices(layout) is not None:
        return layout, itself
    packed = dense(layout.shape, layout.dtype)
    return packed, copy_as(layout, packed)


def product(left: Layout, right: Layout, out: Layout, accumulate: bool = False) -> Routine:
    """The launch that sets, or adds to, `out`, whose rows are dense. It may be wider in dtype."""
    if not out.size or (accumulate and not left.size):
        return nothing
    if not left.size:
        return lambda left, right, out: filler(out.layout)(0.0, out)
    (left, take_left), (right, take_right) = readable(left), readable(right)
    sizes = (prod(out.shape[:-2]), left.shape[-2], left.shape[-1], right.shape[-1])
    first, second, result = map(as_matrices, (left, right, out))
    assert first and second and result and not result.transposed
    gemm = cublas.gemm(sizes, first, second, result, accumulate)
    if take_left is take_right is itself:
        return lambda left, right, out: gemm(left.pointer, right.pointer, out.pointer)

    def launch(left: Array, right: Array, out: Array) -> None:
        left, right = take_left(left), take_right(right)  # named, so that a copy lives to the call
        gemm(left.pointer, right.pointer, out.pointer)

    return launch


@planned
def _matmul(input: Layout, other: Layout) -> Routine:
    result = dense((*input.shape[:-1], other.shape[-1]), input.dtype)
    if input.dtype.is_floating_point:
        return filling(product(input, other, result), 2, result)
    rank = len(input.shape)
    launch = reduction(
        "integer_matmul",
        (*input.shape, other.shape[-1]),
        (rank - 1,),
        f"Sum<{wide_type(input.dtype)}>",
        "term.value = left * right;",
        "result = total.value;",
        left=input.unsqueezed(rank),
        right=other.unsqueezed(rank - 2),
        result=Write(result.unsqueezed(rank - 1)),
    )
    return filling(launch, 2, result)


def _as_rows(layout: Layout) -> tuple[Layout, Routine]:
    """As `readable`, with all but the last dimension merged."""
    shape: Shape = (prod(layout.shape[:-1]), layout.shape[-1])
    strides = view_strides(layout.shape, layout.strides, shape) if layout.size else None
    if strides is not None and as_matrices(rows := layout.viewed(shape, strides)):
        return rows, itself
    return dense(shape, layout.dtype), copy_as(layout, dense(layout.shape, layout.dtype))


def _linear_by_cublas(input: Layout, weight: Layout, bias: Layout | None) -> Routine:
    """A bias is copied to each row of the result, and the product is added to that."""
    rows, take_rows = _as_rows(input)
    result = dense((*input.shape[:-1], weight.shape[0]), input.dtype)
    flat = dense((rows.shape[0], weight.shape[0]), input.dtype)
    multiply = product(rows, weight.transposed(), flat, accumulate=bias is not None)
    start = nothing if bias is None else copying(bias, flat)

    def routine(input: Array, weight: Array, bias: Array | None) -> Array:
        out = empty(result)
        start(bias, out)
        multiply(take_rows(input), weight, out)
        return out

    return routine


_linear_if_refused = planned(_linear_by_cublas)


def _linear_by_cublaslt(input: Layout, weight: Layout, bias: Layout) -> Routine | None:
    """The product adds the bias itself, which saves a write and a read of the result."""
    rows, take_rows = _as_rows(input)
    left, right = as_matrices(rows), as_matrices(weight.transposed())
    is_aligned = not (rows.misalignment or weight.misalignment or bias.misalignment)
    if not (left and right and is_aligned and bias.is_contiguous):
        return None
    columns, inner = weight.shape
    sizes, out = (rows.shape[0], inner, columns), cublas.Matrix(input.dtype, False, columns, 0)
    if (gemm := cublaslt.biased_gemm(sizes, left, right, out)) is None:
        return None
    result = dense((*input.shape[:-1], columns), input.dtype)

    def routine(input: Array, weight: Array, bias: Array) -> Array:
        rows, out = take_rows(input), empty(result)
        if gemm(rows.pointer, weight.pointer, bias.pointer, out.pointer):
            return out
        return _linear_if_refused(input, weight, bias)

    return routine


@planned
def _linear(input: Layout, weight: Layout, bias: Layout | None) -> Routine:
    at_once = bias and _linear_by_cublaslt(input, weight, bias)
    return at_once or _linear_by_cublas(input, weight, bias)


def _unwanted(*arguments: Any) -> Any:
    return None


@planned
def _linear_backward(
    grad: Layout, input: Layout, weight: Layout, needs: tuple[bool, ...]
) -> Routine:
    slopes, take_slopes = _as_rows(grad)
    to_input = to_weight = to_bias = _unwanted
    take_rows = itself
    if needs[0]:
        flat = dense((slopes.shape[0], weight.shape[1]), grad.dtype)
        to_input = filling(product(slopes, weight, flat), 2, dense(input.shape, grad.dtype))
    if needs[1]:
        (rows, take_rows), result = _as_rows(input), dense(weight.shape, grad.dtype)
        to_weight = filling(product(slopes.transposed(), rows, result), 2, result)
    if needs[2]:
        to_bias = summing(slopes, (0,))

    def routine(grad: Array, input: Array, weight: Array, needs: object) -> tuple[Array, ...]:
        grad = take_slopes(grad)
        return to_input(grad, weight), to_weight(grad, take_rows(input)), to_bias(grad)

    return routine


KERNELS = [
    Kernel("matmul", _matmul, NUMERIC_DTYPES),
    Kernel("linear", _linear, FLOAT_DTYPES),
    Kernel("linear_backward", _linear_backward, FLOAT_DTYPES),
]
