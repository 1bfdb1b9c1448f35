"""Attention, the recurrences and embeddings against the reference."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from numba_support import (
    check,
    examples,
    generators,
    operand,
    pick,
    reference,
    scattered,
    sizes,
    threads,
    tuned,
)
from numba_support import dtype as dtype

from ctorch_cpu_numba import KERNELS
from ctorch_cpu_numba.runtime import launcher
from ctorch_cpu_numba.runtime.layout import Job


def check_attention(grad, operands, *settings):
    """Values and layouts, in both directions."""
    results = check("attention", *operands, *settings)
    backward = grad, *operands, *results, *settings
    got = results[0], *check("attention_backward", *backward)
    expected = reference("attention", *operands, *settings)[0]
    pairs = zip(got, (expected, *reference("attention_backward", *backward)), strict=True)
    assert all(ours.squeeze().strides == theirs.squeeze().strides for ours, theirs in pairs)
    return got


@examples(20)
@given(rng=generators)
def test_attention(dtype, rng):
    *heads, queries, keys, dim, value_dim = sizes(
        rng, 2, 3, pick(rng, 4, 110, 110), pick(rng, 9, 60, 300), 40, pick(rng, 40, 150)
    )
    shapes = (queries, dim), (keys, dim), (keys, value_dim), (queries, value_dim)
    *operands, grad = (operand(rng, dtype, *heads, *shape) for shape in shapes)
    terms = rng.standard_normal([pick(rng, size, size, 1) for size in (*heads, queries, keys)])
    terms[rng.random(terms.shape) < pick(rng, 0, 0.3, 0.9)] = -np.inf
    mask = pick(rng, None, scattered(rng, terms.astype(dtype)))
    check_attention(grad, [*operands, mask], pick(rng, False, True), pick(rng, 1, -1) * dim**-0.5)


def test_a_query_that_sees_nothing_gives_and_takes_zeros(dtype):
    rng = np.random.default_rng(0)
    grad, *operands = rng.standard_normal((4, 1, 2, 5, 3)).astype(dtype)
    mask = np.zeros((1, 1, 5, 5), dtype)
    mask[..., 2, :] = -np.inf
    output, grad_query, *_ = check_attention(grad, [*operands, mask], False, 1.0)
    assert not output[:, :, 2].any() and not grad_query[:, :, 2].any()


def test_a_huge_finite_mask_spreads_the_weights_evenly(dtype):
    grad, *operands = np.random.default_rng(0).standard_normal((4, 1, 1, 5, 3)).astype(dtype)
    check_attention(grad, [*operands, np.full((1, 1, 1, 1), -1e30, dtype)], False, 1.0)


def test_attention_passes_nan_on_to_its_own_query_alone(dtype):
    query, key, value = np.ones((3, 1, 1, 5, 3), dtype)
    query[..., 1, 0] = np.nan
    check("attention", query, key, value, None, True, 1.0)


def test_the_memory_of_attention_is_linear_in_the_length(monkeypatch):
    jobs, bind = [], launcher.bind
    monkeypatch.setattr(launcher, "bind", lambda job: jobs.append(job) or bind(job))

    def peak_bytes(length):
        heads, mask = np.ones((1, 2, length, 16), np.float32), np.zeros((1, 1, 1, length), "f4")
        jobs.clear()
        tracemalloc.start()
        results = tuned("attention", heads, heads, heads, mask, True, 1.0)
        tuned("attention_backward", *[heads] * 4, mask, *results, True, 1.0)
        arrays = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return arrays + max(job[Job.SCRATCH_BYTES] for job in jobs)

    with threads(2):
        _, short, long = map(peak_bytes, (100, 1024, 4096))  # the first compiles
    assert long < 4.5 * short and long < 4096 * 4096


@pytest.mark.parametrize(("op", "gates", "states"), [("gru", 3, 1), ("lstm", 4, 2)])
@examples(10)
@given(rng=generators)
def test_recurrences(dtype, op, gates, states, rng):
    steps, batch, size = sizes(rng, 5, pick(rng, 3, 60), pick(rng, 20, 90))
    weight = rng.standard_normal((gates * size, size)) / np.sqrt(size)
    operands = (
        operand(rng, dtype, steps, batch, gates * size),
        *(operand(rng, dtype, batch, size) for _ in range(states)),
        scattered(rng, weight.astype(dtype)),
        pick(rng, None, operand(rng, dtype, gates * size)),
    )
    reverse = pick(rng, False, True)
    *results, saved = check(op, *operands, reverse)
    grads = [operand(rng, dtype, *result.shape) for result in results]
    check(f"{op}_backward", *grads, *operands, scattered(rng, saved), reverse)


@examples(10)
@given(rng=generators)
def test_embedding(dtype, rng):
    shape = sizes(rng, 30, 70)
    indices = scattered(rng, rng.integers(shape[0], size=sizes(rng, *pick(rng, (), (80,), (4, 9)))))
    padding = pick(rng, -1, int(rng.integers(shape[0])))
    result = check("embedding", rng.standard_normal(shape).astype(dtype), indices, padding)
    check("embedding_backward", operand(rng, dtype, *result.shape), indices, shape, padding)


@pytest.mark.parametrize("index", [-1, 3, 2**32])
def test_an_index_out_of_range_is_declined(index):
    table, indices = np.zeros((3, 2), np.float32), np.array([0, index, 1])
    assert KERNELS["embedding"](table, indices, -1) is NotImplemented
    assert KERNELS["embedding_backward"](table, indices, table.shape, -1) is NotImplemented
