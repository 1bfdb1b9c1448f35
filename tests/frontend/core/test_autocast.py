"""Autocast's lists, against PyTorch's for the CPU and its documented ones for CUDA."""

import tracemalloc
import warnings
from functools import reduce

import pytest
import torch

import ctorch
from ctorch import nn
from ctorch.dispatch import registry
from ctorch.nn import functional as F
from ctorch.testing._samples import all_samples

# PyTorch lowers products inside these, or mixes dtypes in them in ways of its own.
EXCEPTIONS = ("pinv", "normal(", "det(", "max_pool3d")


def result_dtypes(T, sample, lowered):
    tensors = sample.tensors(T, ctorch.float32)
    tensors = [
        each.bfloat16() if each.dtype == T.float32 and at in lowered else each
        for at, each in enumerate(tensors)
    ]
    with T.autocast("cpu", T.bfloat16):
        return [str(each.dtype).rpartition(".")[2] for each in sample.run(T, tensors)]


@pytest.mark.parametrize("lowered", [(), (0,), range(9)], ids=["none", "first", "all"])
def test_every_sample_has_the_dtypes_of_pytorchs_cpu_autocast(lowered):
    wrong = []
    for sample in all_samples():
        is_left_out = sample.raises or any(each in sample.name for each in EXCEPTIONS)
        if is_left_out or ctorch.float32 not in sample.dtypes or "LSTM " in sample.name:
            continue  # an LSTM's dtype there depends on the processor
        with warnings.catch_warnings(action="ignore"), registry.without("cpu_numba"):
            try:
                expected = result_dtypes(torch, sample, lowered)
            except (RuntimeError, ValueError):
                continue
            if result_dtypes(ctorch, sample, lowered) != expected:
                wrong.append(sample.name)
    assert not wrong


def test_an_accelerator_has_lists_of_its_own():
    x = ctorch.empty(4, 4, dtype=ctorch.float16, device="meta")
    unary = "exp expm1 log log1p log2 log10 rsqrt reciprocal tan asin acos sinh cosh sum prod norm"
    widened = [
        *(getattr(ctorch.Tensor, name) for name in unary.split()),
        *(lambda x: x**3, lambda x: x.cumsum(0), lambda x: x.softmax(0), F.softplus),
        *(lambda x: F.layer_norm(x, [4]), lambda x: F.group_norm(x, 2), lambda x: x.logsumexp(0)),
    ]
    for _ in range(2):  # a fast path must remember neither answer
        assert {each(x).dtype for each in widened} == {ctorch.float16}
        with ctorch.autocast("meta", ctorch.float16):
            assert {each(x).dtype for each in widened} == {ctorch.float32}
            kept = x.mean(), x.tanh(), x.trace(), x.float().mv(x[0]), x.softmax(0, x.dtype)
            assert {each.dtype for each in kept} == {ctorch.float16}
            assert x[0].dot(x[0].float()).dtype is ctorch.float32


@pytest.mark.parametrize("layer", [F.linear, lambda x, weight: x @ weight.T])
def test_no_copy_of_a_frozen_weight_waits_for_the_gradient(layer):
    weights = [nn.Parameter(ctorch.randn(256, 256) / 16, False) for _ in range(20)]
    x = ctorch.randn(2, 256, requires_grad=True)

    def loss(weights):
        with ctorch.autocast("cpu"):
            return reduce(layer, weights, x).float().sum()

    (expected,) = ctorch.grad(loss([each.detach() for each in weights]), x)
    tracemalloc.start()
    output = loss(weights)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < weights[0].nbytes
    assert ctorch.equal(ctorch.grad(output, x)[0], expected)

    output = loss(weights)
    weights[0].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        output.backward()


def test_a_first_layer_trains_as_it_would_with_its_copy():
    layer, x = nn.Linear(8, 8), ctorch.randn(2, 8)
    with ctorch.autocast("cpu"):
        dropped, kept = layer(x).square().sum(), layer(x.clone().requires_grad_()).square().sum()
    assert ctorch.equal(*(ctorch.grad(each, layer.weight)[0] for each in (dropped, kept)))


@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell"])
def test_cells_return_pytorchs_dtype(name):
    found = []
    for T in ctorch, torch:
        with T.autocast("cpu"):
            found.append(getattr(T.nn, name)(2, 2)(T.ones(1, 2))[0].element_size())
    assert found[0] == found[1]
