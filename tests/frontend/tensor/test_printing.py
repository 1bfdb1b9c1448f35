"""Tensors print as PyTorch's do."""

import numpy as np
import pytest
import torch

import ctorch

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "scalar": np.float32(2.5),
    "whole": np.arange(6, dtype=np.float32).reshape(2, 3),
    "fractions": RANDOM.uniform(1, 9, (2, 2, 3)).astype(np.float32) * [1, -1, 1],
    "wrapped": RANDOM.uniform(1, 9, 30).astype(np.float32),
    "abridged": RANDOM.uniform(1, 9, (20, 3, 30)).astype(np.float32),
    "long": np.arange(2000),
    "tiny": np.float32([1e-6, 1]),
    "huge": np.float32([1e10, 2e10]),
    "special": np.float32([np.nan, np.inf, -np.inf, 0, 1]),
    "zeros": np.zeros(3, np.float32),
    "booleans": np.array([[True], [False]]),
    "narrow": np.int8([-100, 5]),
    "half": np.float16([0.1, 2]),
    "empty": np.zeros(0, np.float32),
    "empty matrix": np.zeros((0, 3), np.int64),
}


def assert_prints_alike(make):
    assert repr(make(ctorch)).replace("ctorch.", "torch.") == repr(make(torch))


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_values(name, device):
    assert_prints_alike(lambda T: T.tensor(ARRAYS[name], device=device))


def test_place_in_the_graph():
    assert_prints_alike(lambda T: T.ones(2, requires_grad=True))
    assert_prints_alike(lambda T: T.ones(17, dtype=T.float64, requires_grad=True) * 2)
    assert_prints_alike(lambda T: T.ones(2, 2, requires_grad=True).exp()[0])


@pytest.mark.parametrize(
    "options",
    [
        {"precision": 1},
        {"profile": "short"},
        {"linewidth": 30},
        {"threshold": 5, "edgeitems": 1},
        {"sci_mode": True},
    ],
    ids=str,
)
def test_options(options):
    try:
        for framework in (ctorch, torch):
            framework.set_printoptions(**options)
        assert_prints_alike(lambda T: T.tensor(ARRAYS["wrapped"]).view(3, 10))
    finally:
        for framework in (ctorch, torch):
            framework.set_printoptions(profile="default")


def test_metadata():
    assert_prints_alike(lambda T: (T.ones(2, 3).shape, T.float32, T.device("cuda:1")))
    assert f"{ctorch.tensor(0.25):.1%}" == "25.0%"


def test_describe_reads_no_values():
    text = ctorch.describe(ctorch.ones(2, 3, device="meta").t())
    assert "shape=[3, 2], strides=[1, 3], dtype=float32, device=meta, contiguous=False" in text
