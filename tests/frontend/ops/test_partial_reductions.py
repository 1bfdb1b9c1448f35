"""Reductions over runs of entries and over a mask, against PyTorch."""

import math

import numpy as np
import pytest
import torch

import ctorch

DATA = np.random.default_rng(0).normal(size=(2, 5, 3))


def assert_same(reduce):
    def run(T):
        data = T.tensor(DATA, requires_grad=True)
        result = reduce(T, data)
        result.backward(T.arange(1.0, result.numel() + 1).view(result.shape).to(result.dtype))
        return result.detach().numpy(), data.grad.numpy()

    for ours, theirs in zip(run(ctorch), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12, strict=True)


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "max", "min"])
@pytest.mark.parametrize("initial", [None, 0.5])
@pytest.mark.parametrize(
    ("axis", "name", "runs"),
    [
        (0, "lengths", [0, 2]),
        (1, "lengths", [[2, 0, 3], [1, 4, 0]]),
        (1, "offsets", [[0, 2, 2, 5], [0, 1, 3, 4]]),
    ],
)
def test_segment_reduce(reduce, initial, axis, name, runs):
    assert_same(
        lambda T, x: T.segment_reduce(
            x, reduce, axis=axis, initial=initial, **{name: T.tensor(runs)}
        )
    )


def test_segments_may_start_late():
    sums = ctorch.segment_reduce(ctorch.arange(6.0), "sum", offsets=ctorch.tensor([2, 4, 5]))
    assert sums.tolist() == [5, 4]


@pytest.mark.parametrize("lengths", [[1, 1], [4, -1], [[3]]])
def test_segment_reduce_refuses_lengths_that_do_not_fit(lengths):
    for T in (ctorch, torch):
        with pytest.raises(RuntimeError):
            T.segment_reduce(T.ones(3), "sum", lengths=T.tensor(lengths))


@pytest.mark.parametrize("name", ctorch.masked.__all__)
@pytest.mark.parametrize(("dim", "keepdim"), [(None, False), (1, True), ((0, -1), False)])
def test_masked_reductions(name, dim, keepdim):
    mask = np.arange(15).reshape(5, 3) % 4 > 0
    assert_same(lambda T, x: getattr(T.masked, name)(x, dim, keepdim=keepdim, mask=T.tensor(mask)))


@pytest.mark.parametrize("name", ctorch.masked.__all__)
def test_a_mask_hides_nan_and_may_hide_everything(name):
    def reduced(T):
        x = T.tensor([[1, math.nan, 4], [1, 2, 3]])
        return getattr(T.masked, name)(x, 1, mask=T.tensor([[1, 0, 1], [0, 0, 0]]) > 0).numpy()

    np.testing.assert_allclose(reduced(ctorch), reduced(torch), rtol=1e-6, strict=True)
