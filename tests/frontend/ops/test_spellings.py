"""Ways of writing a call that PyTorch programs use. Each gives PyTorch's result."""

import copy
import pickle
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import ctorch

each_framework = pytest.mark.parametrize("T", [ctorch, torch])

CALLS = [
    *(
        f"x.{name}(axis=1)"
        for name in ["softmax", "log_softmax", "argsort", "sort", "median", "unbind"]
    ),
    *(f"x.{name}(axis=1)" for name in ["cummax", "cumsum", "diff", "count_nonzero", "unsqueeze"]),
    *(f"T.{name}(x, 2, axis=1)" for name in ["topk", "chunk", "kthvalue", "repeat_interleave"]),
    "x[None, :1].squeeze(axis=0)",
    "T.median(x, axis=0, keepdims=True)",
    "T.gather(x, axis=1, index=i[:, None])",
    "T.cat([x, x], axis=1), T.stack([x, x], axis=1), x.max(axis=0, keepdims=True)",
    "F.linear(x, x[0]), F.linear(x[0], x[0]), F.linear(x[None], x[0], x[0, 0])",
    "F.linear(x, x, x[0, :1]), F.linear(x, x, x[:, :3])",
    "T.cosine_similarity(x, x + 1)",
    "T.zeros(2, out=i[:2]), T.arange(2, out=x[0, :2])",
    "T.finfo(float).eps, T.iinfo(int).max",
    "T.logit(i), T.topk(x, np.int64(2)), T.eye(np.int64(2))",
    "x.half() / T.tensor(1e5), x.half() / 1e4 * T.tensor(1e5)",
    "np.exp(x), np.maximum(x, 0), np.sqrt(x[0, 0]), np.float32(2) * x, np.float64(2) < x",
    "T.autograd.grad(x.requires_grad_().sum(), [x, x + 1], None, None, False, True, True)",
    "copy.copy(x).data_ptr() == x.data_ptr(), copy.copy(T.nn.Parameter(x))",
    "pickle.loads(pickle.dumps(x.t().to('meta'))).stride()",
    "T.nn.modules.utils._triple(2), T.nn.modules.utils._ntuple(2)([1, 2])",
    "T.linalg.qr(x, 'r'), T.linalg.qr(x.T, 'complete'), T.linalg.qr(0 * x)",
    "T.logdet(-T.eye(1)), T.slogdet(0 * T.eye(2)), T.linalg.eigvalsh(T.zeros(2, 2))",
    "T.linalg.eigh(T.zeros(0, 0)), T.linalg.cholesky(T.zeros(0, 0)), T.linalg.pinv(x, 0.5)",
    "F.grid_sample(x[None, None], T.full((1, 1, 1, 2), T.nan), align_corners=False)",
    "x[0, 0].scatter_reduce(0, i[1], x[1, 1], 'amax')",
    "x.half().scatter_reduce(1, i[None], x.half(), 'mean')",
]
REFUSED = [
    "x.softmax(dim=0, axis=1)",
    "x.unsqueeze()",
    "T.add(i, i, alpha=np.float32(0.5))",
    "T.topk(x, 1.5)",
    "T.nn.Linear(1, 1).get_buffer('weight')",
    "T.nn.Linear(1, 1).set_submodule('weight', T.nn.ReLU())",
    "T.nn.Linear(1, 1).set_submodule('', T.nn.ReLU())",
    "T.nn.Sequential().set_submodule('absent', T.nn.ReLU(), strict=True)",
    "T.nn.Sequential().set_submodule('absent.child', T.nn.ReLU())",
    "T.device(0)",
]


def evaluated(T, source):
    x = T.tensor(np.random.default_rng(0).normal(size=(3, 4))).float()
    names = {"T": T, "F": T.nn.functional, "np": np, "copy": copy, "pickle": pickle}
    return eval(source, names | {"x": x, "i": T.tensor([2, 0, 1])})


def plain(T, value):
    if isinstance(value, tuple):
        return [plain(T, each) for each in value]
    return [value.requires_grad, value.detach().numpy()] if T.is_tensor(value) else value


@pytest.mark.parametrize("source", CALLS)
@pytest.mark.filterwarnings("ignore:__array_wrap__ must")  # PyTorch's is outdated
def test_the_call_matches(source):
    ours, theirs = (plain(T, evaluated(T, source)) for T in (ctorch, torch))
    ctorch.testing.assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize("source", REFUSED)
def test_the_call_is_refused_alike(source):
    with pytest.raises(Exception) as theirs:
        evaluated(torch, source)
    with pytest.raises(theirs.type):
        evaluated(ctorch, source)


@each_framework
def test_set_submodule_replaces_and_adds(T):
    model, tanh = T.nn.Sequential(T.nn.Sequential(T.nn.ReLU())), T.nn.Tanh()
    model.set_submodule("0.0", tanh, strict=True)
    model.set_submodule("0.last", tanh)
    assert model[0][0] is model[0].last is tanh


@each_framework
def test_the_default_device(T):
    def devices():
        made = T.ones(1), T.tensor(1), T.arange(2), T.randn(1), T.eye(1), T.nn.Linear(1, 1).bias
        converted = T.as_tensor(np.ones(1)), T.as_tensor(host)
        return {each.device.type for each in (*made, *converted)} | {T.get_default_device().type}

    host = T.ones(2, 2)
    with T.device("meta"):
        assert devices() == {"meta"}
        with T.device("cpu"):
            assert devices() == {"cpu"}
        staying = T.from_numpy(np.ones(1)), T.Tensor(1), T.ones_like(host), T.get_rng_state()
        derived = host.tril(), host[[0]], T.nn.functional.dropout(host)
        assert all(each.is_cpu for each in (*staying, *derived))
    T.set_default_device("meta")
    try:
        assert devices() == {"meta"}
    finally:
        T.set_default_device(None)
    assert devices() == {"cpu"}


def test_a_bare_index_is_one_of_the_accelerators(toy):
    assert ctorch.device(0) == toy == ctorch.ones(1).to(0).device == ctorch.ones(1, device=0).device
    assert ctorch.nn.Linear(1, 1).to(0).weight.device == toy


@each_framework
def test_a_retained_gradient_follows_a_view_through_a_write(T):
    base = T.ones(2, requires_grad=True).clone()
    view = base[:1]
    view.retain_grad()
    base.mul_(3)
    (view * 5).sum().backward()
    assert view.grad.tolist() == [5]


def test_passes_on_several_threads_lose_no_gradient():
    def passes():
        for _ in range(100):
            leaf.sum().backward()

    leaf = ctorch.zeros(20_000, requires_grad=True)
    threads = [threading.Thread(target=passes) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert leaf.grad.unique().tolist() == [400]


@pytest.mark.parametrize("segments", [1, 2, 3])
def test_sequential_checkpoints_change_no_gradient(segments):
    nn, grads = ctorch.nn, []
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4), nn.Tanh(), nn.Dropout())
    for run in (model, lambda x: ctorch.utils.checkpoint.checkpoint_sequential(model, segments, x)):
        ctorch.manual_seed(0)
        grads.append(ctorch.autograd.grad(run(ctorch.ones(3, 4)).sum(), list(model.parameters())))
    ctorch.testing.assert_close(*grads)


@settings(max_examples=40)
@given(arrays(np.float64, (4, 4), elements=st.integers(-2, 2)))
def test_the_gradient_of_a_determinant_is_the_cofactors_even_if_singular(values):
    matrix = ctorch.tensor(values, requires_grad=True)
    matrix.det().backward()
    minors = [[np.delete(np.delete(values, i, 0), j, 1) for j in range(4)] for i in range(4)]
    cofactors = np.linalg.det(minors) * (-1.0) ** np.add.outer(range(4), range(4))
    np.testing.assert_allclose(matrix.grad.numpy(), cofactors, atol=1e-9)
    assert matrix.det().item() == pytest.approx(np.linalg.det(values), abs=1e-9)


def test_autocast_leaves_linear_algebra_alone():
    def results():
        return linalg.solve(matrix, matrix + 1), linalg.qr(matrix), linalg.cholesky(positive)

    linalg, matrix = ctorch.linalg, ctorch.randn(3, 3)
    positive = matrix @ matrix.T
    ctorch.testing.assert_close(ctorch.autocast("cpu")(results)(), results(), rtol=0, atol=0)


def test_larger_systems_are_as_accurate_as_their_dtype():
    def assert_near(actual, expected):
        assert (actual - expected).abs().max() < 1e-5 * expected.abs().max()

    linalg, matrix = ctorch.linalg, ctorch.randn(60, 60)
    positive = matrix @ matrix.T + ctorch.eye(60)
    lower, (q, r), (values, vectors) = (
        linalg.cholesky(positive),
        linalg.qr(matrix),
        linalg.eigh(positive),
    )
    assert_near(lower @ lower.T, positive)
    assert_near(q @ r, matrix)
    assert_near(q.T @ q, ctorch.eye(60))
    assert_near(vectors * values @ vectors.T, positive)
    assert_near(positive @ linalg.solve(positive, positive @ matrix), positive @ matrix)
    assert_near(positive.logdet(), values.log().sum())
    with pytest.raises(linalg.LinAlgError, match="positive definite"):
        linalg.cholesky(-positive)


@each_framework
@pytest.mark.parametrize(
    "call",
    [
        *(f"x.{name}(0, axis=1)" for name in ["sum", "max", "cumsum", "squeeze", "unsqueeze"]),
        *(f"T.{name}([x, x], 0, axis=1)" for name in ["cat", "stack"]),
        "T.linalg.norm(x, dim=0, axis=1)",
        "x.to_sparse(1, dense_dim=0)",
        "F.elu_(x, inplace=False)",
        "F.linear_cross_entropy(x[None], x, T.zeros(1, 3).long())",
        "T.randint(100_000, (1,), dtype=T.float16)",
        "T.autograd.gradcheck(T.sin, x.double().requires_grad_(), check_backward_ad=False)",
    ],
)
def test_a_call_that_would_drop_or_misread_an_argument_is_refused(T, call):
    with pytest.raises((TypeError, ValueError, RuntimeError, AssertionError)):
        eval(call, {"T": T, "F": T.nn.functional, "x": T.ones(3, 3)})


@each_framework
def test_index_add_converts_alpha_to_the_dtype(T):
    source, index = T.tensor([2**40 + 1]), T.tensor([0])
    assert source.index_add(0, index, source, alpha=2.5).item() == 3 * 2**40 + 3


@each_framework
def test_sparse_tensors_are_compared_by_layout_and_values(T):
    x = T.eye(2)
    T.testing.assert_close(x.to_sparse(), x.to_sparse())
    T.testing.assert_close(x.to_sparse(), x, check_layout=False)
    for other in (x, (2 * x).to_sparse()):
        with pytest.raises(AssertionError):
            T.testing.assert_close(x.to_sparse(), other)


def test_a_median_of_all_elements_can_keep_the_dimensions():
    x = ctorch.arange(6.0).view(2, 3)
    assert x.median(keepdim=True).tolist() == x.nanmedian(keepdim=True).tolist() == [[2]]


@pytest.mark.parametrize(
    "function",
    [
        ctorch.unique,
        ctorch.unique_consecutive,
        lambda x: x.view(2, 2).unique(dim=1, return_counts=True)[0],
        lambda x: ctorch.histogram(ctorch.arange(4.0).double(), 3, weight=x).hist,
        lambda x: ctorch.histogram(ctorch.arange(4.0).double(), 3, weight=x, density=True).hist,
    ],
)
def test_counting_ops_lose_no_gradient(function):
    x = ctorch.tensor([3.0, 1.0, 4.0, 2.0], dtype=ctorch.float64, requires_grad=True)
    assert function(x).requires_grad and ctorch.autograd.gradcheck(function, x)


@pytest.mark.parametrize("largest", [ctorch.amax, lambda x: x.norm(np.inf)])
def test_more_ties_than_float16_can_count_share_a_gradient(largest):
    x = ctorch.ones(2**16, dtype=ctorch.float16, requires_grad=True)
    (1024 * largest(x)).backward()
    assert (x.grad == 1 / 64).all()


def test_scatter_reduce_takes_a_complex_mean():
    index, values = ctorch.tensor([0, 0]), ctorch.tensor([1j, 2 + 1j])
    assert ctorch.tensor([1 + 1j]).scatter_reduce(0, index, values, "mean").item() == 1 + 1j
