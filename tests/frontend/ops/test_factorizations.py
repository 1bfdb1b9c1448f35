import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch_cpu_numpy import lapack


def test_eigh_keeps_small_eigenvalues():
    values = ctorch.linalg.eigvalsh(ctorch.diag(ctorch.tensor([1e-9, 1e-4, 1e3])))
    assert values.tolist() == pytest.approx([1e-9, 1e-4, 1e3], rel=1e-6, abs=0)


@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 3, 5), (4, 4)])
def test_the_gradient_of_qr(shape):
    def gradient(T):
        x = T.tensor(np.random.default_rng(0).normal(size=shape), requires_grad=True)
        sum(each.sin().sum() for each in T.linalg.qr(x)).backward()
        return x.grad.numpy()

    np.testing.assert_allclose(gradient(ctorch), gradient(torch), atol=1e-12)


def test_a_singular_matrix_spoils_only_its_own_gradient():
    x = ctorch.stack([2 * ctorch.eye(2), ctorch.zeros(2, 2)]).requires_grad_()
    ctorch.linalg.slogdet(x).logabsdet.sum().backward()
    assert x.grad[0].tolist() == [[0.5, 0], [0, 0.5]] and not x.grad[1].isfinite().any()


@pytest.mark.parametrize("rank", [12, 11])
def test_the_determinant_has_the_cofactors_as_its_gradient(rank):
    torch.manual_seed(0)
    theirs = torch.randn(12, 12, dtype=torch.float64)
    theirs[rank:] = 0
    ours = ctorch.tensor(theirs).requires_grad_()
    ours.det().backward()
    minors = [theirs[1:, [j for j in range(12) if j != i]].det() * (-1) ** i for i in range(12)]
    last = [theirs[:-1, [j for j in range(12) if j != i]].det() * -((-1) ** i) for i in range(12)]
    expected = torch.tensor([minors, last])
    torch.testing.assert_close(torch.from_dlpack(ours.grad)[[0, -1]], expected)


def test_the_determinant_is_one_kernel_and_exact_for_small_matrices():
    matrix = ctorch.eye(40) * 2
    with ctorch.profile(quiet=True) as profile:
        result = matrix.det()
    assert [row.op for row in profile.rows] == ["det"] and result.item() == 2**40
    assert (ctorch.eye(3, dtype=ctorch.float64) * 2).det().item() == 8


def factored(T, a, b):
    """Results that have no free sign, and the gradient that they all send to `a`."""
    la, side = T.linalg, min(a.shape[-2:])
    a, b = T.tensor(a, requires_grad=True), T.tensor(b)
    square = a[..., :side, :side] + 3 * T.eye(side)
    positive, sides = square @ square.mH, b[..., :side, :]
    u, s, vh = la.svd(a, full_matrices=False)
    values, vectors = la.eigh(positive)
    results = [
        *la.lu(a),
        *la.qr(a),
        u * s.sqrt().unsqueeze(-2) @ vh,
        vectors * values.log().unsqueeze(-2) @ vectors.mH,
        la.eigvals(square).square().sum(-1),
        la.lstsq(a, b).solution,
        la.matrix_exp(square),
        la.inv(square),
        la.solve(square, sides),
        (square / 3).det(),
        *la.slogdet(square.flip(-1)),
        la.solve_ex(square, sides).result,
        la.solve_triangular(square, sides.mT, upper=True, left=False),
        T.cholesky_solve(sides, la.cholesky(positive)),
    ]
    sum(each.abs().square().sum() / each.numel() for each in results).backward()
    return [each.detach().resolve_conj().numpy() for each in (*results, a.grad)]


def assert_factors_match(shape, dtype, tolerance):
    random = np.random.default_rng(0)

    def draw(shape):
        parts = random.normal(size=(2, *shape)) / max(shape[-2:]) ** 0.5
        return (parts[0] + 1j * parts[1] if dtype.startswith("c") else parts[0]).astype(dtype)

    a, b = draw(shape), draw((*shape[:-1], 2))
    for ours, theirs in zip(factored(ctorch, a, b), factored(torch, a, b), strict=True):
        np.testing.assert_allclose(ours, theirs, 0, tolerance * abs(theirs).max(), strict=True)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=4), st.booleans())
def test_small_factors_match_pytorch(shape, is_complex):
    assert_factors_match(shape, "complex128" if is_complex else "float64", 1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_large_factors_match_pytorch(dtype):
    shape = (2, 70, 66) if dtype in ("float32", "complex128") else (35, 50)
    assert_factors_match(shape, dtype, 1e-8 if dtype in ("float64", "complex128") else 2e-3)


def test_a_numpy_built_on_another_lapack_gives_the_same(monkeypatch):
    monkeypatch.setattr(lapack, "is_available", False)
    assert_factors_match((34, 40), "float64", 1e-8)


@pytest.mark.parametrize("side", [3, 40])
def test_the_ex_forms_say_which_matrix_failed(side):
    batch = ctorch.eye(side).repeat(2, 1, 1)
    batch[1, 1, 1] = 0
    la = ctorch.linalg
    for function in (la.cholesky_ex, la.inv_ex, la.lu_factor_ex):
        found = function(batch)
        assert found.info.tolist() == [0, 2] and ctorch.equal(found[0][0], batch[0])
        with pytest.raises(la.LinAlgError, match=function.__name__):
            function(batch, check_errors=True)
    assert la.cond(batch, 1).tolist() == [1, float("inf")]


@pytest.mark.parametrize("name", ["eig", "eigvals", "eigh", "svdvals", "cholesky"])
@pytest.mark.parametrize("side", [2, 40])
def test_nan_is_refused_by_name(name, side):
    with pytest.raises(ctorch.linalg.LinAlgError, match=name):
        getattr(ctorch.linalg, name)(ctorch.full((side, side), float("nan")))


def test_the_gradient_of_a_tall_least_squares_problem_needs_no_square_of_its_rows():
    a = ctorch.randn(300_000, 2, dtype=ctorch.float64, requires_grad=True)
    solution = ctorch.linalg.lstsq(a, a.detach().sum(1)).solution
    solution.sum().backward()
    assert solution.tolist() == pytest.approx([1, 1]) and a.grad.isfinite().all()


def test_a_low_rank_matrix_is_recovered():
    ctorch.manual_seed(0)
    matrix = ctorch.randn(9, 2).double() @ ctorch.randn(2, 7).double()
    for function, expected in (
        (ctorch.svd_lowrank, matrix),
        (ctorch.pca_lowrank, matrix - matrix.mean(0)),
    ):
        u, s, v = function(matrix, 3)
        assert ctorch.allclose(u * s @ v.T, expected)


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_solutions_have_their_numeric_gradient_in_both_triangles(upper):
    factor = (ctorch.rand(3, 3) + 2 * ctorch.eye(3)).double().requires_grad_()
    right = ctorch.rand(3, 2).double()
    assert ctorch.autograd.gradcheck(lambda x: ctorch.cholesky_solve(right, x, upper), [factor])
    assert ctorch.autograd.gradcheck(lambda x: ctorch.cholesky_inverse(x, upper), [factor])


def positive_definite(T, seed, *shape):
    x = T.tensor(np.random.default_rng(seed).normal(size=shape))
    return x @ x.mT + T.eye(shape[-1])


@pytest.mark.parametrize("largest", [None, False])
@pytest.mark.parametrize("is_general", [False, True])
def test_lobpcg(largest, is_general):
    def solved(T):
        B = positive_definite(T, 1, 2, 9, 9) if is_general else None
        values, vectors = T.lobpcg(
            positive_definite(T, 0, 2, 9, 9), 2, B, largest=largest, tol=1e-12
        )
        return values.numpy(), (vectors * vectors[..., :1, :].sign()).numpy()

    torch.manual_seed(0)
    for ours, theirs in zip(solved(ctorch), solved(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_lobpcg_has_a_gradient_where_the_other_values_repeat():
    def solved(x):
        values, vectors = ctorch.lobpcg(x + x.mT, 2)
        return values, vectors * vectors.sum(0)

    repeating = ctorch.diag(ctorch.tensor([5.0, 3, 1, 1, 1, 1])).double().requires_grad_()
    assert ctorch.autograd.gradcheck(solved, [repeating])
    distinct = positive_definite(ctorch, 0, 3, 3).requires_grad_()
    assert ctorch.autograd.gradgradcheck(solved, [distinct])


def test_lobpcg_takes_sparse_matrices_and_a_guess_but_no_tracker():
    matrix = ctorch.diag(ctorch.arange(6.0))
    assert ctorch.lobpcg(matrix.to_sparse(), X=ctorch.ones(6, 2))[0].tolist() == [5, 4]
    with pytest.raises(NotImplementedError, match="tracker"):
        ctorch.lobpcg(matrix, tracker=print)
