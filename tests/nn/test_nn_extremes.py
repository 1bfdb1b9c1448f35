"""Values and settings far from the usual ones."""

import mmap
from functools import partial

import numpy as np
import pytest
import torch

import ctorch
from ctorch.nn import functional as F


def randn(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def with_gradients(T, function, *arrays):
    inputs = [T.tensor(each, requires_grad=True) for each in arrays]
    output = function(T.nn.functional, *inputs)
    seed = T.tensor(randn(*output.shape))
    return [each.detach().numpy() for each in (output, *T.autograd.grad(output, inputs, seed))]


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e20])
def test_a_plan_convolves_around_an_outlier(outlier):
    weight, image = ctorch.tensor(randn(32, 32, 3, 3) / 17), randn(4, 32, 32, 32)

    def twice(x):
        return F.conv2d(F.conv2d(x, weight, padding=1).abs(), weight, padding=1) + 1

    compiled, clean = ctorch.compile(twice, static=True), twice(ctorch.tensor(image)).numpy()
    spoilt = image.copy()
    spoilt[0, 0, 13, 13] = outlier
    for function in twice, compiled, compiled, compiled:
        is_same = abs(function(ctorch.tensor(spoilt)).numpy() - clean) < 1e-3
        assert not is_same[0, :, 11:16, 11:16].any()
        assert (~is_same).sum() == 32 * 25
        np.testing.assert_allclose(function(ctorch.tensor(image)).numpy(), clean, atol=1e-4)


@pytest.mark.parametrize(("dtype", "score"), [("f4", -87), ("f4", -95), ("f8", -708), ("f8", -730)])
def test_small_probabilities_survive(each_cpu_plugin, dtype, score):
    scores = ctorch.tensor(np.full((64, 128), score, dtype))
    scores[:, 0] = 0
    ones = scores.new_ones(1, 1, 64, 1)
    values = (scores[0] != 0).to(scores.dtype).view(1, 1, 128, 1)
    leaf = scores.clone().requires_grad_()
    F.cross_entropy(leaf, ctorch.zeros(64, dtype=ctorch.int64), reduction="sum").backward()
    for probability in (
        scores.softmax(1)[0, 1],
        scores.T.contiguous().softmax(0)[1, 0],
        scores.log_softmax(1).exp()[0, 1],
        leaf.grad[0, 1],
        F.scaled_dot_product_attention(ones, scores[0].view(1, 1, 128, 1), values)[0, 0, 0] / 127,
    ):
        assert np.log(probability.item()) == pytest.approx(score, abs=0.01)


FAR = 2**31 - 1


@pytest.mark.parametrize(
    ("far", "near"),
    [
        ({"stride": FAR}, {"stride": 20}),
        ({"stride": (1, 2**62)}, {"stride": (1, 20)}),
        ({"padding": FAR, "dilation": FAR}, {"padding": 20, "dilation": 20}),
        ({"padding": 50_000, "dilation": 50_000}, {"padding": 20, "dilation": 20}),
        ({"padding": FAR, "stride": FAR}, {"padding": 20, "stride": 20}),
    ],
    ids=str,
)
def test_convolution_with_huge_spacing(each_cpu_plugin, far, near):
    arrays = randn(2, 4, 9, 9), randn(4, 4, 3, 3)
    grid = F.conv2d(*map(ctorch.tensor, arrays), **near).shape
    extra = [(9 + 2 * near.get("padding", 0) - 3) % step for step in (1, 20)]
    extra = [extra[int(step > 1)] for step in np.broadcast_to(near.get("stride", 1), 2)]
    for function, first in (
        (lambda F, x, w, **given: F.conv2d(x, w, **given), arrays[0]),
        (
            lambda F, x, w, **given: F.conv_transpose2d(x, w, output_padding=extra, **given),
            randn(*grid),
        ),
    ):
        ours = with_gradients(ctorch, partial(function, **far), first, arrays[1])
        theirs = with_gradients(torch, partial(function, **near), first, arrays[1])
        for got, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling_with_a_huge_stride(each_cpu_plugin, name, rank, ceil_mode):
    def pool(stride):
        return lambda F, x: getattr(F, f"{name}{rank}d")(x, 2, stride, 1, ceil_mode=ceil_mode)

    image = randn(2, 3, *[5] * rank)
    ours, theirs = with_gradients(ctorch, pool(2**40), image), with_gradients(torch, pool(9), image)
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_pooling_refuses_what_32_bits_cannot_index():
    rows, columns = 2**21 + 37, 1024
    untouched = mmap.mmap(-1, rows * columns * 4, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    plane = ctorch.from_numpy(np.frombuffer(untouched, np.float32).reshape(1, 1, rows, columns))
    with pytest.raises(RuntimeError, match="in parts"):
        F.max_pool2d(plane, (1, columns), (rows - 1, columns), return_indices=True)
    with pytest.raises(RuntimeError, match="in parts"):
        F.max_pool2d(ctorch.ones(1, 1, 4, 4), 2**33, padding=2**32)
