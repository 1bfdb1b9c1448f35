"""Products of a few tokens, quantized weights and attention of a few queries."""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from numba_support import (
    assert_close,
    check,
    examples,
    generators,
    on,
    operand,
    pick,
    reference,
    scattered,
    sizes,
    threads,
    tuned,
    widened,
)
from numba_support import dtype as dtype

import ctorch
from ctorch import nn
from ctorch_cpu_numba import KERNELS
from ctorch_cpu_numba.runtime import launcher
from ctorch_cpu_numba.runtime.layout import Job


def quantized(rng, dtype, bits, rows, columns):
    """Every code, and scales of either sign that the half types multiply exactly."""
    size = pick(rng, 2, 10, 32, 64, columns + columns % 2)
    shape = rows, -(-columns // size), size * bits // 8
    codes = rng.integers(0, 256, shape, np.uint8).view(np.int8 if bits == 8 else np.uint8)
    scales = rng.choice([-1, 1], shape[:2]) * 2.0 ** rng.integers(-9, -5, shape[:2])
    return scattered(rng, codes), scattered(rng, scales.astype(dtype))


@on(("HOST", "bfloat16"), ("NEON", "f4"))
@examples(20)
@given(rng=generators)
def test_products_of_a_few_tokens(dtype, rng):
    batch, tokens = pick(rng, (), (), (3,)), pick(rng, 1, 3, 4, 11)
    columns, depth = np.add(31, sizes(rng, 200, 200)).tolist()
    input, weight = operand(rng, dtype, tokens, depth), operand(rng, dtype, columns, depth)
    check("linear", input, weight, pick(rng, None, operand(rng, dtype, columns)))
    left = np.ascontiguousarray(operand(rng, dtype, *batch, tokens, depth))
    check("matmul", left, operand(rng, dtype, *batch, depth, columns))
    check("matmul", np.ascontiguousarray(weight), input[:1].T)


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [(("HOST", "f4"), 4), (("HOST", "bfloat16"), 8), (("AVX2", "f4"), 4)],
    indirect=["dtype"],
    ids=str,
)
@examples(20)
@given(rng=generators)
def test_quantized_linear(dtype, bits, rng):
    tokens, rows, columns = pick(rng, 1, 1, 7, 45), *np.add(31, sizes(rng, 110, 200)).tolist()
    weight, bias = quantized(rng, dtype, bits, rows, columns), operand(rng, dtype, rows)
    input = operand(rng, dtype, tokens, columns)
    check("quantized_linear", input, *weight, pick(rng, None, bias), columns)


@on(("HOST", "bfloat16"), ("AVX2", "float16"), ("NEON", "f8"))
@examples(12)
@given(rng=generators)
def test_dequantize(dtype, rng):
    rows, columns = sizes(rng, 9, 150)
    weight = quantized(rng, dtype, pick(rng, 8, 4), rows, columns)
    indices = pick(rng, None, rng.integers(rows, size=sizes(rng, 3, 4)))
    (expected,) = reference("dequantize", *widened(list(weight)), indices)
    np.testing.assert_array_equal(widened(tuned("dequantize", *weight, indices)), expected)
    assert KERNELS["dequantize"](*weight, np.array([rows])) is NotImplemented


def test_no_product_copies_a_quantized_weight():
    layer = ctorch.quantize(nn.Linear(1024, 2048), bits=4)
    for tokens in 1, 40:
        input = ctorch.ones(tokens, 1024)
        with ctorch.no_grad():
            layer(input)
            tracemalloc.start()
            layer(input)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < layer.codes.nbytes / 2


@on(("HOST", "bfloat16"), ("AVX2", "f4"))
@examples(20)
@given(rng=generators)
def test_attention_of_a_few_queries(dtype, rng):
    *heads, keys, dim, value_dim = sizes(rng, 2, 3, pick(rng, 9, 300), 70, 70)
    queries = pick(rng, 3, 4, 13 if keys > 110 else 4)
    shapes = (queries, dim), (keys, dim), (keys, value_dim)
    operands = [operand(rng, dtype, *heads, *shape) for shape in shapes]
    terms = rng.standard_normal([pick(rng, size, size, 1) for size in (*heads, queries, keys)])
    terms[rng.random(terms.shape) < pick(rng, 0, 0.3, 0.97)] = -np.inf
    terms[..., rng.integers(keys + 1) :] = -np.inf
    mask = pick(rng, None, *[scattered(rng, terms.astype(dtype))] * 2)
    check("attention", *operands, mask, pick(rng, False, False, True), dim**-0.5)


def test_the_unfilled_end_of_a_cache_is_not_read():
    rng = np.random.default_rng(0)
    query, key, value = (rng.standard_normal((1, 2, n, 8), np.float32) for n in (3, 200, 200))
    mask = np.where(np.arange(200) < 70, 0, -np.inf).astype(np.float32).reshape(1, 1, 1, -1)
    expected = reference("attention", query, key, value, mask, False, 1.0)[0]
    key[:, :, 70:] = value[:, :, 70:] = np.nan
    assert_close(tuned("attention", query, key, value, mask, False, 1.0)[0], expected)


@ctorch.no_grad()
def test_a_compiled_token_of_the_example_runs_no_python_and_copies_no_cache():
    llama = runpy.run_path(str(Path(__file__).parents[3] / "examples/llama.py"))
    ctorch.manual_seed(0)
    config = llama["Config"](50, 64, 96, 1, 4, 2, tie_word_embeddings=False)
    model = ctorch.quantize(llama["Llama"](config, 4096).eval(), bits=4)
    step = ctorch.compile(model, static=True)
    answers = [list(llama["generate"](model, [3], 6, step=each)) for each in (None, step)]
    assert answers[0] == answers[1] and len(set(answers[0])) > 1
    described = ctorch.describe(step)
    assert "[eager]" not in described and "clone" not in described


def test_one_token_has_work_for_many_threads_and_one_result(monkeypatch):
    rng, jobs, bind = np.random.default_rng(0), [], launcher.bind
    monkeypatch.setattr(launcher, "bind", lambda job: jobs.append(job) or bind(job))
    token, weight = (rng.standard_normal((n, 2048), np.float32) for n in (1, 2048))
    query, cache = (rng.standard_normal((1, 2, n, 128), np.float32) for n in (4, 4096))
    calls = [
        ("linear", token, weight, None),
        ("matmul", token, weight),
        ("quantized_linear", token, *quantized(rng, np.float32, 4, 2048, 2048), None, 2048),
        ("attention", query, cache, cache, None, False, 0.1),
    ]
    for call in calls:
        results = []
        for count in 1, 16, 64:
            with threads(count):
                jobs.clear()
                results.append(np.asarray(tuned(*call)[0]).tobytes())
            assert jobs[0][Job.TASKS] >= count // 2
        assert len(set(results)) == 1
