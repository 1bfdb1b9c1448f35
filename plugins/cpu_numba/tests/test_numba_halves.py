"""bfloat16 and float16 in products, convolutions and attention, against float64."""

import numpy as np
import pytest
from hypothesis import given
from numba_support import check, examples, generators, operand, pick, sizes
from numba_support import dtype as dtype

halves = pytest.mark.parametrize(
    "dtype", [("HOST", "bfloat16"), ("AVX2", "float16")], indirect=True, ids="-".join
)


@halves
@examples(25)
@given(rng=generators)
def test_matmul(dtype, rng):
    batch = pick(rng, (), (), (3,))
    rows, columns, depth = sizes(rng, pick(rng, 14, 90), pick(rng, 1, 40, 150), pick(rng, 9, 150))
    depth = min(depth, 63) if not batch and rows * columns <= 1000 else depth  # no chunks
    shapes = (rows, depth), (depth, columns)
    check("matmul", *(operand(rng, dtype, *batch, *shape) for shape in shapes))


@halves
@examples(10)
@given(rng=generators)
def test_linear_and_its_gradients(dtype, rng):
    rows, inputs, outputs = np.add((12, 0, 0), sizes(rng, 150, 30, pick(rng, 30, 63))).tolist()
    input, weight = operand(rng, dtype, rows, inputs), operand(rng, dtype, outputs, inputs)
    check("linear", input, weight, pick(rng, None, operand(rng, dtype, outputs)))
    needs = tuple(pick(rng, True, True, False) for _ in range(3))
    check("linear_backward", operand(rng, dtype, rows, outputs), input, weight, needs)


@halves
@examples(6)
@given(rng=generators)
def test_attention(dtype, rng):
    *heads, queries, keys, dim = np.add((0, 0, 16, 0, 0), sizes(rng, 2, 3, 60, 150, 40)).tolist()
    *operands, grad = (operand(rng, dtype, *heads, n, dim) for n in (queries, keys, keys, queries))
    mask = pick(rng, None, operand(rng, dtype, 1, 1, pick(rng, 1, queries), keys))
    settings = pick(rng, False, True), dim**-0.5
    results = check("attention", *operands, mask, *settings)
    check("attention_backward", grad, *operands, mask, *results, *settings)
