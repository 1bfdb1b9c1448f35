import numpy as np
import pytest
import torch

import ctorch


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
