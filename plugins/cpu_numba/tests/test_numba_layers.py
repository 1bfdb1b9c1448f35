"""Batch norm, pooling, softmax, cross-entropy and the optimizers against the reference."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from numba_support import (
    assert_close,
    check,
    examples,
    generators,
    operand,
    pick,
    reference,
    scattered,
    sizes,
    tuned,
    widened,
)
from numba_support import dtype as dtype

from ctorch_cpu_numba import KERNELS


@examples(8)
@given(rng=generators)
def test_batch_norm(dtype, rng):
    shape = (rng.integers(6, 30), *sizes(rng, *pick(rng, (70,), (5, 40), (20, 5, 7))))
    input = scattered(rng, rng.standard_normal(shape).astype(dtype))
    weight, bias = (pick(rng, None, operand(rng, dtype, shape[1])) for _ in range(2))
    _, mean, variance = check("batch_norm", input, weight, bias, 1e-3)
    check("batch_norm_inference", input, weight, bias, mean, scattered(rng, variance), 1e-3)
    check("batch_norm_backward", operand(rng, dtype, *shape), input, weight, mean, variance, 1e-3)


def test_running_statistics(dtype):
    got = np.random.default_rng(0).standard_normal((4, 37)).astype(dtype)
    expected = widened(got)
    tuned("batch_norm_update_", *got, 0.3, 5)
    reference("batch_norm_update_", *expected, 0.3, 5)
    assert_close(got, expected)
    for unlike in got[0, ::-1], got[0, :1], got[0].astype(np.float16):
        assert KERNELS["batch_norm_update_"](unlike, *got[1:], 0.3, 5) is NotImplemented


def test_a_large_mean_does_not_cancel_the_variance():
    input = (np.random.default_rng(0).standard_normal((64, 3, 500)) + 1e4).astype(np.float32)
    variance = tuned("batch_norm", input, None, None, 1e-5)[2]
    np.testing.assert_allclose(variance, input.var((0, 2), np.float64), rtol=1e-6)


@examples(10)
@given(rng=generators)
def test_layer_norm(dtype, rng):
    features = 2 + sizes(rng, pick(rng, 9, 70, 1500))[0]
    shape = (*sizes(rng, *pick(rng, (), (40,), (3, 9))), features)
    input = scattered(rng, rng.standard_normal(shape).astype(dtype))
    weight, bias = (pick(rng, None, operand(rng, dtype, features)) for _ in range(2))
    _, *statistics = check("layer_norm", input, weight, bias, 1e-3)
    check("layer_norm_backward", operand(rng, dtype, *shape), input, weight, *statistics, 1e-3)


def test_layer_norm_of_long_rows_with_a_large_mean():
    input = (np.random.default_rng(0).standard_normal((2, 10**6)) + 1e3).astype(np.float32)
    _, mean, rstd = tuned("layer_norm", input, None, None, 0.0)
    np.testing.assert_allclose(mean, input.mean(1, np.float64), rtol=1e-7)
    np.testing.assert_allclose(rstd, 1 / input.std(1, np.float64), rtol=1e-6)


@examples(25)
@given(rng=generators)
def test_max_pooling_with_ties_and_nan(dtype, rng):
    kernel, dilation = (*sizes(rng, 4), pick(rng, 2, 3, 6)), sizes(rng, 2, 2)
    stride = *sizes(rng, 3), pick(rng, 1, 2, 5)
    padding = tuple(int(rng.integers(size // 2 + 1)) for size in kernel)
    plane = np.multiply(kernel, dilation) + sizes(rng, 9, pick(rng, 8, 70))
    values = rng.choice(
        [-np.inf, -1, 0, 1, np.nan], (2, *plane, pick(rng, 3, 19)), p=[0.6, 0.1, 0.1, 0.15, 0.05]
    )
    values, window = values.astype(dtype).transpose(0, 3, 1, 2), (kernel, stride, padding, dilation)
    input = pick(rng, values, scattered(rng, values))
    _, indices = check("max_pool2d", input, *window, pick(rng, False, True))
    check("max_pool2d_backward", operand(rng, dtype, *indices.shape), indices, input.shape, *window)


@examples(8)
@given(rng=generators)
def test_average_pooling(dtype, rng):
    window = pick(rng, ((2, 2), (2, 2), (0, 0)), ((3, 5), (1, 4), (1, 2)))
    settings = *window, False, pick(rng, False, True), pick(rng, None, None, 3)
    input = operand(rng, dtype, *np.add((0, 0, 1, 1), sizes(rng, 2, 3, 9, 40)).tolist())
    grad = operand(rng, dtype, *check("avg_pool2d", input, *settings).shape)
    check("avg_pool2d_backward", grad, input.shape, *settings)


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
@examples(12)
@given(rng=generators)
def test_softmax(dtype, op, rng):
    shape = sizes(rng, *pick(rng, (70,), (9, 70), (3, 9, 40)))
    dim = int(rng.integers(len(shape)))
    result = check(op, operand(rng, dtype, *shape), dim)
    check(f"{op}_backward", operand(rng, dtype, *shape), result, dim)


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
def test_softmax_of_extreme_values(dtype, op):
    inf, nan = np.inf, np.nan
    rows = np.array([[1e4, 1e4, 0], [-inf, 1, 2], [-inf] * 3, [inf, 0, 1], [1, nan, 2]], dtype)
    check(op, rows, 1)
    check(op, rows.T, 0)


@examples(20)
@given(rng=generators)
def test_cross_entropy(dtype, rng):
    (rows, classes), ignored = sizes(rng, 30, 70), pick(rng, -100, 0)
    labels = rng.integers(classes, size=rows)
    target = scattered(rng, np.where(rng.random(rows) < pick(rng, 0, 0.3, 1), ignored, labels))
    input, settings = (
        operand(rng, dtype, rows, classes),
        (ignored, pick(rng, "mean", "sum", "none")),
    )
    loss, logsumexp = check("cross_entropy", input, target, *settings)
    grad = operand(rng, dtype, *loss.shape)
    check("cross_entropy_backward", grad, input, target, logsumexp, *settings)


def test_large_logits_do_not_blur_the_gradient():
    input, target = np.array([[3e5, 3e5 + 1, 3e5]], np.float32), np.array([0])
    loss, logsumexp = check("cross_entropy", input, target, -100, "sum")
    check("cross_entropy_backward", np.ones_like(loss), input, target, logsumexp, -100, "sum")


@pytest.mark.parametrize("label", [-1, 3, 2**32])
def test_a_target_out_of_range_is_declined(label):
    input, target = np.zeros((2, 3), np.float32), np.array([0, label])
    assert KERNELS["cross_entropy"](input, target, -100, "mean") is NotImplemented


def check_steps(rng, dtype, op, buffers, counts, settings):
    """Three steps, of which one is skipped. `buffers` says which lists of state are in use."""
    shapes = [(), (0, 2), sizes(rng, 9, 40), sizes(rng, 9000)]
    params = [scattered(rng, rng.standard_normal(shape).astype(dtype)) for shape in shapes]
    state = [
        [scattered(rng, np.zeros(shape, dtype)) for shape in shapes * used] for used in buffers
    ]
    steps = [np.zeros((), np.float32) for _ in shapes * counts]
    expected = [*widened([params, *state]), [step.copy() for step in steps]]
    for skip in None, np.array(True), np.array(False):
        grads, lr = [operand(rng, dtype, *shape) for shape in shapes], np.array(0.125, dtype)
        assert tuned(op, params, grads, *state, steps, lr, skip, *settings) is None
        reference(op, expected[0], widened(grads), *expected[1:], widened(lr), skip, *settings)
    for arrays, expected_arrays in zip([params, *state, steps], expected, strict=True):
        for got, wanted in zip(arrays, expected_arrays, strict=True):
            assert_close(got, wanted)


@examples(10)
@given(rng=generators)
def test_sgd(dtype, rng):
    momentum, dampening, nesterov = pick(rng, (0, 0, False), (0.9, 0.25, False), (0.9, 0, True))
    settings = momentum, dampening, pick(rng, 0, 0.1), nesterov, pick(rng, False, True)
    check_steps(rng, dtype, "sgd_step_", [momentum != 0], dampening != 0, settings)


@examples(10)
@given(rng=generators)
def test_adam(dtype, rng):
    decoupled, maximize, amsgrad = (pick(rng, False, True) for _ in range(3))
    settings = pick(rng, 0.0, 0.9), 0.75, 1e-2, pick(rng, 0, 0.1), decoupled, maximize
    check_steps(rng, dtype, "adam_step_", [True, True, amsgrad], True, settings)


@pytest.mark.parametrize("op, states", [("sgd_step_", 1), ("adam_step_", 2)])
def test_a_step_in_bfloat16_rounds_that_in_float32(op, states):
    arrays = np.random.default_rng(0).random((2 + states, 4111)).astype(ml_dtypes.bfloat16)
    wide, lr = arrays.astype(np.float32), np.array(0.125, np.float32)
    for each in arrays, wide:
        lists, step = [[row] for row in each], [np.ones((), np.float32)]
        if op == "adam_step_":
            lists.append([])  # no AMSGrad
        assert tuned(op, *lists, step, lr, None, *[0.5] * (2 + states), False, False) is None
    np.testing.assert_array_equal(arrays.astype(np.float32), wide.astype(arrays.dtype))


def test_a_step_that_cannot_write_every_parameter_changes_none():
    params, lr = [np.ones(3), np.broadcast_to(np.ones(3), 3)], np.array(0.1)
    arguments = params, [np.ones(3)] * 2, [], [], lr, None, 0, 0, 0, False, False
    assert KERNELS["sgd_step_"](*arguments) is NotImplemented
    assert params[0].tolist() == [1, 1, 1]
