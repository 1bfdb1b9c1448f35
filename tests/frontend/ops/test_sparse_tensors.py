"""Sparse tensors against the same calls on dense ones, and against PyTorch's conventions."""

import copy
import functools
import io
import math
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch

# PyTorch gives each of these once, in whichever test comes first.
pytestmark = pytest.mark.filterwarnings("ignore:Sparse ", "ignore:torch.sparse.SparseTensor")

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


def twins(layout="coo"):
    """One uncoalesced matrix in each framework, or its compressed form."""
    for framework in (ctorch, torch):
        places, values = [[0, 2, 0, 3, 2], [1, 0, 1, 2, 2]], [1.0, -2.0, 3.0, 4.0, 5.0]
        matrix = framework.sparse_coo_tensor(places, values, (4, 3), check_invariants=True)
        yield framework, matrix if layout == "coo" else getattr(matrix, f"to_sparse_{layout}")()


def outline(tensor):
    return str(tensor.layout).rpartition(".")[2], tensor.detach().to_dense().tolist()


def counting(T, *shape):
    return T.arange(float(math.prod(shape))).view(shape)


def updated(T, a):
    a += T.eye(4, 3).to_sparse()
    a.mul_(2)
    return a


def trained(T, a):
    weight = T.nn.Parameter(a.coalesce())
    optimizer = T.optim.SGD([weight], 0.5)
    for _ in range(2):
        optimizer.zero_grad()
        T.sparse.mm(weight, counting(T, 3, 2)).sum().backward()
        optimizer.step()
    return weight


@pytest.mark.parametrize(
    ("layout", "function"),
    [
        ("coo", lambda T, a: a.index_select(0, T.tensor([2, 0, 2, -1]))),
        ("coo", lambda T, a: a[2]),
        ("coo", lambda T, a: a[0, 1]),
        ("coo", lambda T, a: a.narrow_copy(1, 1, 2)),
        ("coo", lambda T, a: T.cat([a, a * 2], 1)),
        ("coo", lambda T, a: T.bmm(T.stack([a, a * 2]), counting(T, 2, 3, 2))),
        ("coo", lambda T, a: T.sparse.FloatTensor(a._indices(), a._values(), a.shape)),
        ("coo", lambda T, a: pickle.loads(pickle.dumps(a))),
        ("coo", updated),
        ("coo", trained),
        ("coo", lambda T, a: T.zeros_like(a, dtype=T.int32)),
        ("coo", lambda T, a: T.zeros_like(a, layout=T.strided)),
        ("coo", lambda T, a: a.new_zeros(2, 5)),
        ("coo", lambda T, a: T.tensor(T.empty_like(a)._nnz())),
        ("coo", lambda T, a: T.tensor(a.zero_()._nnz())),
        ("coo", lambda T, a: (a._values(), a.mul_(2))[0]),
        ("coo", lambda T, a: (a.detach(), a.add_(a))[0]),
        ("coo", lambda T, a: (a._values(), a.div_(2))[0]),
        ("coo", lambda T, a: (a.t(), a.div_(2))[0]),
        ("csr", lambda T, a: (a.t(), a.mul_(2))[0]),
        ("csr", lambda T, a: T.full_like(a, 2)),
        ("csr", lambda T, a: T.randn_like(a).to_dense() != 0),
        ("csr", lambda T, a: a.t()),
        ("csr", lambda T, a: T.sparse.mm(a, counting(T, 3, 2), "amax")),
        ("csr", lambda T, a: T.sparse.sampled_addmm(a, counting(T, 4, 2), counting(T, 2, 3))),
        ("csc", lambda T, a: T.cat([a.ccol_indices(), a.row_indices()])),
        ("csc", lambda T, a: a @ counting(T, 3, 2)),
    ],
)
def test_rearranging_and_updating_follow_pytorch(layout, function):
    ours, theirs = (outline(function(*pair)) for pair in twins(layout))
    assert ours == theirs


def test_an_assignment_to_a_part_is_refused_rather_than_lost():
    (_, matrix), _ = twins()
    with pytest.raises(NotImplementedError, match="setitem"):
        matrix[0, 1] = 7.0


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_files_hold_sparse_tensors_in_both_formats(layout):
    (_, ours), (_, theirs) = twins(layout)
    for value, save, load in [
        (ours, ctorch.save, ctorch.load),
        (ours, functools.partial(ctorch.save, format="pytorch"), torch.load),
        (theirs, torch.save, ctorch.load),
    ]:
        file = io.BytesIO()
        save({"a": value}, file)
        file.seek(0)
        assert outline(load(file)["a"]) == outline(theirs)


def test_a_checkpoint_restores_a_sparse_buffer(tmp_path):
    (_, matrix), _ = twins()
    saved, fresh = ctorch.nn.Module(), ctorch.nn.Module()
    saved.register_buffer("edges", matrix)
    fresh.register_buffer("edges", ctorch.eye(4, 3).to_sparse())
    ctorch.io.save_checkpoint(tmp_path / "run", ctorch.io.capture_checkpoint(saved))
    ctorch.io.restore_checkpoint(ctorch.io.load_checkpoint(tmp_path / "run"), fresh)
    assert outline(fresh.edges) == outline(matrix)


def test_a_small_file_cannot_claim_a_huge_number_of_entries():
    count = 1 << 24
    places, values = torch.zeros(1, 1).long().expand(1, count), torch.ones(1).expand(count)
    file = io.BytesIO()
    torch.save(torch.sparse_coo_tensor(places, values, (1,), check_invariants=False), file)
    file.seek(0)
    with pytest.raises(RuntimeError, match="past the limit"):
        ctorch.load(file)


def test_grad_takes_a_sparse_input_and_a_custom_function_a_sparse_constant():
    class Product(ctorch.autograd.Function):
        @staticmethod
        def forward(ctx, matrix, dense):
            ctx.matrix = matrix
            return matrix @ dense

        @staticmethod
        def backward(ctx, grad):
            return None, ctx.matrix.t() @ grad

    values, dense = ctorch.ones(2, requires_grad=True), counting(ctorch, 2, 1).requires_grad_()
    matrix = ctorch.sparse_coo_tensor([[0, 1], [1, 1]], values, (2, 2))
    with pytest.raises(NotImplementedError, match="must be a leaf"):
        ctorch.autograd.grad((matrix @ dense).sum(), matrix)
    leaf = matrix.detach().requires_grad_()
    (found,) = ctorch.autograd.grad(ctorch.sparse.mm(leaf, dense).sum() + values.sum(), leaf)
    assert outline(found) == ("sparse_coo", [[0, 1], [0, 1]])
    Product.apply(matrix.detach(), dense).sum().backward()
    assert dense.grad.tolist() == [[0], [2]]


def test_a_loaders_workers_send_sparse_samples():
    (_, matrix), _ = twins()
    (found,) = ctorch.utils.data.DataLoader([matrix], batch_size=None, num_workers=1)
    assert outline(found) == outline(matrix)


@pytest.mark.parametrize(
    "use",
    [
        lambda T, s, x: s @ x,
        lambda T, s, x: x @ s.t(),
        lambda T, s, x: s.to_sparse_csr() @ x,
        lambda T, s, x: T.addmm(x, (s * 2 + s).coalesce(), x),
        lambda T, s, x: (s * x) @ x,
        lambda T, s, x: x - s,
        lambda T, s, x: (s - x.tril().to_sparse()).to_dense(),
        lambda T, s, x: (s @ x.tril().to_sparse()).to_dense(),
        lambda T, s, x: T.cat([s, s]).index_select(0, T.tensor([0, 3])) @ x,
        lambda T, s, x: T.bmm(T.stack([s, s]), T.stack([x, x])),
        lambda T, s, x: s[0, 0] + s[1].sum() + 1,
        lambda T, s, x: s.clone().mul_(2) @ x,
        lambda T, s, x: s.sum(),
        lambda T, s, x: s.to_dense(),
        lambda T, s, x: T.sparse.mm(s, x),
        lambda T, s, x: T.sparse.addmm(x, s, x),
        lambda T, s, x: T.sparse.sum(s),
    ],
)
@pytest.mark.parametrize("is_leaf", [False, True])
def test_the_zeros_get_pytorchs_gradient(use, is_leaf):
    def run(T):
        leaf, x = T.tensor([[0.0, 2], [3, 0]]), T.tensor([[1.0, 2], [4, 8]])
        leaf = (leaf.to_sparse() if is_leaf else leaf).requires_grad_()
        result = use(T, leaf.to_sparse(), x)
        loss = result.square().sum() + result.sum()
        (grad,) = T.autograd.grad(loss, leaf, retain_graph=True)
        for _ in range(2):
            loss.backward(retain_graph=True)
        return result.tolist(), grad.to_dense().tolist(), leaf.grad.to_dense().tolist()

    assert run(ctorch) == run(torch)


def test_a_converted_parameter_still_learns():
    def run(T):
        layer = T.nn.ParameterList([T.eye(2).to_sparse()]).double()
        T.sparse.mm(layer[0], counting(T, 2, 2).double()).sum().backward()
        return outline(layer[0].grad)

    assert run(ctorch) == run(torch)


def test_a_huge_leaf_that_meets_only_sparse_ops_is_never_dense():
    size = 1 << 22
    leaf = ctorch.sparse_coo_tensor([[0], [1]], [3.0], (size, size), requires_grad=True)
    ctorch.sparse.mm((leaf * 2 + leaf).t(), ctorch.ones(size, 1)).sum().backward()
    assert leaf.grad.coalesce().values().tolist() == [3]


def test_a_tracked_sparse_tensor_skips_its_zeros_and_follows_writes():
    sparse = ctorch.tensor([[0.0, 2]], requires_grad=True).to_sparse()
    column = ctorch.tensor([[ctorch.inf], [1]])
    assert (sparse @ column).item() == 2
    with ctorch.no_grad():
        sparse.values().mul_(2)
    assert (sparse @ column.clamp(max=1)).item() == 4
