"""Random ops. A thread computes one block of Philox, and all the elements that come from it."""

from __future__ import annotations

from ctorch.dispatch import (
    FLOAT_DTYPES,
    Kernel,
    Shape,
    bfloat16,
    bool_,
    dtype,
    float16,
    float32,
    float64,
    int64,
)
from ctorch_cuda_cupy.generate.operands import Operand, Whole
from ctorch_cuda_cupy.generate.source import THREADS, blocks_for, header, kernel
from ctorch_cuda_cupy.kernels.copies import contiguous, converting
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, filling, planned

_PRECISION = {float16: 11, bfloat16: 8, float32: 24, float64: 53}


def _drawing(
    name: str, statement: str, drawn: Layout, key: Layout, counter: Layout, **others: Operand
) -> Routine:
    """The launch that runs `statement` for each `at` of `drawn`, which is `place` in `philox`."""
    each = 4 if drawn.dtype.itemsize == 8 else 8
    body = f"""
        const Count block = (Count)blockIdx.x * blockDim.x + threadIdx.x;
        const Philox philox(key[0], key[key_stride], block, *counter);
        #pragma unroll
        for (int place = 0; place < {each}; ++place) {{
            const Count at = block * {each} + place;
            if (at < (Count)count) {{ {statement} }}
        }}"""
    operands = {"key": Whole(key), "counter": Whole(counter), **others}
    operands |= {"key_stride": key.strides[0], "count": drawn.size}
    return kernel(
        name, body, operands, (blocks_for(drawn.size, each * THREADS),), support=[header("philox")]
    )


def _drawn(name: str, value: str, key: Layout, counter: Layout, result: Layout) -> Routine:
    statement = f"store(result[at], {value});"
    return filling(_drawing(name, statement, result, key, counter, result=Whole(result)), 2, result)


@planned
def _random_bits(key: Layout, counter: Layout, shape: Shape) -> Routine:
    return _drawn("random_bits", "philox.words[place]", key, counter, dense(shape, int64))


@planned
def _uniform(key: Layout, counter: Layout, shape: Shape, dtype: dtype) -> Routine:
    value = f"philox.uniform<Real, {_PRECISION[dtype]}>(place)"
    return _drawn("uniform", value, key, counter, dense(shape, dtype))


@planned
def _normal(key: Layout, counter: Layout, shape: Shape, dtype: dtype) -> Routine:
    return _drawn("normal", "philox.normal<Real>(place)", key, counter, dense(shape, dtype))


@planned
def _dropout(input: Layout, key: Layout, counter: Layout, p: float) -> Routine:
    packed, kept = dense(input.shape, input.dtype), dense(input.shape, bool_)
    statement = """
        const bool keeps = philox.uniform<float, 24>(place) >= (float)p;
        kept[at] = keeps;
        store(result[at], widen(input[at]) * (keeps ? scale : 0));"""
    arrays = {"input": Whole(packed), "result": Whole(packed), "kept": Whole(kept)}
    scale = 1 / (1 - p) if p < 1 else 0.0
    launch = _drawing("dropout", statement, kept, key, counter, **arrays, p=float(p), scale=scale)
    lay_out = converting(packed, dense(input.shape, input.dtype, input.order))

    def routine(input: Array, key: Array, counter: Array, p: float) -> tuple[Array, Array]:
        result, mask = empty(packed), empty(kept)
        launch(key, counter, contiguous(input), result, mask)
        return lay_out(result), mask

    return routine


KERNELS = [
    Kernel("random_bits", _random_bits, (int64,)),
    Kernel("uniform", _uniform, (int64,)),
    Kernel("normal", _normal, (int64,)),
    Kernel("dropout", _dropout, FLOAT_DTYPES),
]
