"""Sparse tensors against the same calls on dense ones, and against PyTorch's conventions."""

import copy
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch

CALLS = {
    "times dense": lambda a, b, dense: a @ dense.T,
    "dense times": lambda a, b, dense: dense @ a.t(),
    "times a vector": lambda a, b, dense: a @ dense[0],
    "times sparse": lambda a, b, dense: a @ b.t(),
    "addmm": lambda a, b, dense: ctorch.addmm(dense @ dense.T, a, dense.T, alpha=2),
    "linear": lambda a, b, dense: ctorch.nn.functional.linear(a, dense, dense[:, 0]),
    "sums": lambda a, b, dense: dense + (a - b / 2),
    "products": lambda a, b, dense: a * b + a * dense,
    "functions": lambda a, b, dense: (-a).tanh() ** 2,
    "total": lambda a, b, dense: a.sum(),
    "row sums": lambda a, b, dense: a.sum(1),
}


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=8)
@given(st.integers(0, 12), st.integers(0, 99), st.sampled_from(["sparse_coo", "sparse_csr"]))
def test_a_call_gives_what_it_does_on_dense_tensors(name, count, seed, layout):
    ctorch.manual_seed(seed)
    leaves = [ctorch.randn(n, dtype=ctorch.float64, requires_grad=True) for n in (count, 5, (3, 4))]
    a, b = (
        ctorch.sparse_coo_tensor(ctorch.randint(3, (2, len(values))), values, (3, 4)).to_sparse(
            layout=getattr(ctorch, layout)
        )
        for values in leaves[:2]
    )
    found = CALLS[name](a, b, leaves[2]).to_dense()
    wanted = CALLS[name](a.to_dense(), b.to_dense(), leaves[2])
    np.testing.assert_allclose(found.detach(), wanted.detach(), atol=1e-12)
    options = {"retain_graph": True, "materialize_grads": True}
    grads = [ctorch.autograd.grad(each.sin().sum(), leaves, **options) for each in (found, wanted)]
    for ours, theirs in zip(*grads, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def conventions(T):
    coo = T.sparse_coo_tensor([[1, 0, 1, 1], [2, 1, 2, 0]], [3.0, 4, 5, 1], requires_grad=True)
    assert coo.is_sparse and coo.layout is T.sparse_coo and not coo.is_coalesced()
    for _ in range(2):
        T.sparse.mm(coo, T.arange(6.0).view(3, 2)).square().sum().backward()
    merged, hybrid = coo.detach().coalesce(), T.arange(12.0).view(3, 2, 2).relu().to_sparse(1)
    csr = merged.to_sparse_csr()
    return [
        *(coo._indices(), coo._values(), merged.indices(), merged.values()),
        *(csr.crow_indices(), csr.col_indices(), csr.values(), csr.double().to_dense()),
        T.sparse_csr_tensor([0, 0, 2], [2, 0], [1, 2]).to_dense(),
        *(
            hybrid.values(),
            T.sparse.sum(hybrid, 1).to_dense(),
            T.sparse.softmax(merged, 1).values(),
        ),
        *(T.ones(2, 3).sparse_mask(merged).values(), copy.deepcopy(merged).to_dense()),
        coo.grad.to_dense(),
    ]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_conventions_are_pytorchs():
    for ours, theirs in zip(conventions(ctorch), conventions(torch), strict=True):
        assert ours.dtype.name == str(theirs.dtype).removeprefix("torch.")
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_memory_grows_with_the_entries():
    def step(size):
        weights = ctorch.ones(1000, requires_grad=True)
        graph = ctorch.sparse_coo_tensor(ctorch.randint(size, (2, 1000)), weights, (size, size))
        ((graph + graph.t()).to_sparse_csr() @ ctorch.ones(size, 4)).sum().backward()

    step(50_000)  # the first use compiles kernels
    tracemalloc.start()
    step(50_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ctorch.sparse_coo_tensor([[3]], [1.0], (3,)), "outside the shape"),
        (lambda: ctorch.sparse_coo_tensor([[0, 1]], [1.0]), "do not make a tensor"),
        (lambda: ctorch.sparse_coo_tensor([[1, 0]], [1.0, 2]).values(), "coalesce"),
        (lambda: ctorch.sparse_csr_tensor([0, 2], [0], [1.0]), "must rise"),
        (lambda: ctorch.eye(2).to_sparse().exp(), "exp: not supported"),
        (lambda: ctorch.eye(2).to_sparse() + 1, "add: not supported"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
