"""The op for attention with dropout, on a CPU that is made to prefer its decomposition."""

import pytest
from support import registered

import ctorch
from ctorch.dispatch import Kernel, Plugin, registry
from ctorch.func import jacrev, jvp, vmap
from ctorch.nn import functional as F
from ctorch.testing import assert_close

SHAPES = (1, 2, 3, 2), (1, 2, 5, 2), (1, 2, 5, 2), (2, 1, 5)


@pytest.fixture
def calls(monkeypatch):
    """The calls that the op's kernel has passed on."""
    ctorch.zeros(1)
    made = []
    kernel = Kernel("training_attention", lambda *call: made.append(call) or NotImplemented)
    monkeypatch.setattr(registry.backend_for("cpu"), "prefers", lambda *_: True)
    with registered(Plugin(name="fusing", api_version=1, device_type="cpu", kernels=[kernel])):
        yield made


@pytest.fixture
def operands():
    ctorch.manual_seed(0)
    return tuple(ctorch.randn(each, dtype=ctorch.float64, requires_grad=True) for each in SHAPES)


def attend(*operands):
    ctorch.manual_seed(1)
    return F.scaled_dot_product_attention(*operands, dropout_p=0.4)


def test_two_derivatives_follow_the_draws(calls, operands):
    assert ctorch.autograd.gradcheck(attend, operands, fast_mode=True)
    assert ctorch.autograd.gradgradcheck(attend, operands, fast_mode=True)
    assert calls


def test_the_weights_that_are_kept_make_up_for_the_others(calls):
    query, identity = ctorch.zeros(64, 64), ctorch.eye(64)
    weights = attend(query, query, identity)
    assert weights.unique().tolist() == pytest.approx([0, 1 / 64 / 0.6])
    assert abs((weights == 0).float().mean() - 0.4) < 0.03 and len(calls) == 1


def test_transforms_go_around_it_or_through_it(calls, operands):
    def with_query(query):
        return attend(query, *operands[1:])

    query = operands[0].detach()
    jvp(with_query, (query,), (query,))
    assert not calls
    assert_close(jacrev(with_query)(query), ctorch.autograd.functional.jacobian(with_query, query))
    drawn = vmap(lambda _: with_query(query), randomness="different")(ctorch.zeros(2))
    assert calls and not ctorch.equal(*drawn)


@pytest.mark.parametrize("p", [-0.1, 1.5])
def test_a_probability_out_of_range_is_refused(calls, operands, p):
    with pytest.raises(ValueError, match="between 0 and 1"):
        F.scaled_dot_product_attention(*operands, dropout_p=p)
