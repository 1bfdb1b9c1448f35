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
