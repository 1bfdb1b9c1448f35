"""Scans and sorts against the CPU, at the lengths where their kernels divide the work."""

import math

import pytest
from cuda_support import (
    EVERYTHING,
    assert_agrees,
    emulator,
    needs_device,
    no_waits,
    seeded_and_on_the_reference,  # noqa: F401
)

import ctorch
from ctorch import bfloat16, float32, float64, int64, randint, randn
from ctorch.dispatch import ALL_DTYPES

pytestmark = needs_device


def assert_same(function, host, views=(lambda x: x,)):
    """`function` gives a list of tensors. Floats must have the CPU's signs of zero too."""
    x = host.cuda()
    with no_waits():
        outcomes = [function(view(x)) for view in views]
    for view, results in zip(views, outcomes, strict=True):
        for found, expected in zip(results, function(view(host)), strict=True):
            assert found.stride() == expected.stride() or not found.numel()
            assert repr(found.tolist()) == repr(expected.tolist())


VIEWS = [
    lambda x: x,
    lambda x: x.permute(2, 0, 1),
    lambda x: x[1:, ::2, 1:],
    lambda x: x[:, :1].expand(-1, 2, -1),
    lambda x: x[:0],
]


@pytest.mark.parametrize("dtype", [float32, int64], ids=str)
def test_running_sums_are_exact_where_the_cpus_are(dtype):
    for length in (1, 31, 33, 2048, 2049, 4300):
        assert_same(lambda x: [x.cumsum(1)], randint(-9, 9, (2, length)).to(dtype))
    # Columns go by lone threads, and the totals of these need several segments themselves.
    assert_same(lambda x: [x.cumsum(0)], randint(-9, 9, (4200, 2)).to(dtype))
    host = randint(-9, 9, (3, 70, 35)).to(dtype)
    assert_same(lambda x: [x.cumsum(dim) for dim in range(3)], host, VIEWS)


def test_running_sums_keep_small_terms_and_odd_values():
    host = ctorch.ones(4, 3000)
    host[0, 0], host[1, 40], host[1, 2500], host[2, 2047] = 2**24, math.inf, -math.inf, math.nan
    host[3] = -0.0
    assert_same(lambda x: [x.cumsum(1), x.bfloat16().cumsum(1)], host)


def test_a_running_product_that_has_come_to_zero_stays_there():
    assert_same(lambda x: [x.cumprod(0), x.long()[1:].cumprod(0)], ctorch.arange(3000.0))
    assert_same(lambda x: [x.cumprod(dim) for dim in range(3)], 1 + randn(3, 9, 40) / 9, VIEWS)


def orders(x, dim, ks):
    tops = [x.topk(min(k, x.shape[dim]), dim, k % 2 == 1) for k in ks]
    return [*x.sort(dim), x.argsort(dim, descending=True), *(e for top in tops for e in top)]


@pytest.mark.parametrize("length", [1, 5, 256, 257, 1024, 1100, 4200])
def test_sorts_are_stable_at_any_length(length):
    host = (randn(2, length) * 9).round()
    host[0, ::7], host[0, 3::11], host[1, 2::50] = math.nan, -math.nan, -math.inf
    assert_same(lambda x: orders(x, 1, [0, 1, 50, 301]), host)


def test_sorts_along_any_dimension_and_strides():
    host = randint(20, (3, 6, 270)).float()
    assert_same(lambda x: [e for dim in range(3) for e in orders(x, dim, [3])], host, VIEWS)


@pytest.mark.parametrize(
    "dtype", ALL_DTYPES if EVERYTHING else [ctorch.uint8, int64, bfloat16, float64], ids=str
)
def test_sorts_of_the_extremes_of_each_dtype(dtype):
    if dtype.is_floating_point:
        info = ctorch.finfo(dtype)
        values = [info.min, info.max, info.tiny / 2, -info.tiny / 2, 0.0, -0.0, math.inf, math.nan]
    elif dtype is ctorch.bool:
        values = [False, True]
    else:
        info = ctorch.iinfo(dtype)
        values = [info.min, info.min + 1, 0, 1, info.max - 1, info.max]
    host = ctorch.tensor(values, dtype=dtype)[randint(len(values), (300,))]
    assert_same(lambda x: orders(x, 0, [99, 100]), host)


def test_nucleus_sampling_and_its_gradient_are_one_graph():
    def nucleus(logits):
        best, places = logits.topk(40)
        shares, order = best.softmax(-1).sort(descending=True)
        kept = shares * (shares.cumsum(-1) < 0.9) + (1 - shares).cumprod(-1)
        return kept, places.gather(-1, order), *ctorch.grad(kept.square().sum(), [logits])

    compiled = ctorch.compile(nucleus, static=True)
    for turn in range(4):
        host = randn(2, 600)
        logits, before = host.cuda().requires_grad_(), emulator and emulator.count("graph_launches")
        with no_waits():
            results = compiled(logits)
        assert not emulator or emulator.count("graph_launches") == before + (turn > 0)
        for found, expected in zip(results, nucleus(host.requires_grad_()), strict=True):
            assert_agrees(found, expected)
