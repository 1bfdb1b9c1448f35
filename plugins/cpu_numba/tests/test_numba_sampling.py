"""Random draws against the reference's stream."""

import numpy as np
from hypothesis import given
from numba_support import dtype as dtype
from numba_support import examples, generators, operand, pick, reference, sizes, tuned

import ctorch
from ctorch_cpu_numba import KERNELS


def random_draw(rng):
    """A key, a counter and a shape."""
    words = rng.integers(-(2**63), 2**63, 3)
    return words[:2], words[2, ...], sizes(rng, *pick(rng, (), (9,), (5000,), (7, 9, 40)))


@examples(12)
@given(rng=generators)
def test_uniform_and_normal(dtype, rng):
    arguments = *random_draw(rng), getattr(ctorch, dtype.name)
    expected = reference("uniform", *arguments)[0]
    np.testing.assert_array_equal(tuned("uniform", *arguments), expected, strict=True)
    # The reference rounds an angle of up to 2 pi, and a radius of up to 6 magnifies that.
    expected, bound = reference("normal", *arguments)[0], 24 * np.finfo(dtype).eps
    np.testing.assert_allclose(tuned("normal", *arguments), expected, 0, bound, strict=True)


@examples(8)
@given(rng=generators)
def test_dropout(dtype, rng):
    *stream, shape = random_draw(rng)
    input, p = operand(rng, dtype, *shape), pick(rng, 0.1, 0.5, 1.0)
    result, kept = reference("dropout", np.array(input), *stream, p)
    got = *tuned("dropout", input, *stream, p), tuned("dropout_backward", input, kept, p)
    for ours, theirs in zip(got, (result, kept, result), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_malformed_stream_or_mask_is_declined():
    key, counter, values = np.array([1, 2]), np.array(0), np.ones(4, np.float32)
    assert KERNELS["uniform"](key[:1], counter, (4,), ctorch.float32) is NotImplemented
    assert KERNELS["uniform"](key, counter, (4,), ctorch.float16) is NotImplemented
    assert KERNELS["dropout"](values, key.astype(np.int32), counter, 0.5) is NotImplemented
    assert KERNELS["dropout_backward"](values, values, 0.5) is NotImplemented
