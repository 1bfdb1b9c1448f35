"""`conj()` and `mH` follow their base, and it follows them, in values and in gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch

VALUES = (np.arange(9) + 1j * np.arange(9)[::-1]).reshape(3, 3) / 8
VIEWS = [lambda x: x.conj(), lambda x: x.mH, lambda x: x[1:], lambda x: x.conj()[:, :2]]
WRITES = [
    lambda x, w: x.mul_(2 + 1j),
    lambda x, w: x[:1].add_(w),
    lambda x, w: x.imag.add_(1),
    lambda x, w: x.__setitem__(slice(-1, None), w * 1j),
]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from(VIEWS)), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from(WRITES)), max_size=3),
    st.booleans(),
)
def test_writes_show_on_both_sides(views, writes, tracked):
    def run(T):
        leaves = [T.tensor(each).requires_grad_(tracked) for each in (VALUES, np.array(1 - 2j))]
        held = [leaves[0] * 1]
        for source, view in views:
            held.append(view(held[source % len(held)]))
        for target, write in writes:
            write(held[target % len(held)], leaves[1])
        if tracked:
            loss = sum((each * (n + 1j)).real.square().sum() for n, each in enumerate(held))
            held += T.autograd.grad(loss + leaves[1].imag, leaves)
        return [each.detach().resolve_conj().numpy() for each in held]

    for ours, theirs in zip(run(ctorch), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_conjugate_follows_its_base(static):
    @ctorch.compile(static=static)
    def step(x):
        base = x * 1
        view = base.mH
        base.mul_(1j)
        return view * 1

    for _ in range(3):
        np.testing.assert_allclose(step(ctorch.tensor(VALUES)).numpy(), (VALUES * 1j).conj().T)


def test_copies_stay_apart_and_a_write_that_cannot_reach_the_base_is_refused():
    base = ctorch.tensor([1j])
    copies = base.conj().resolve_conj(), base.conj_physical()
    base.zero_()
    assert [each.tolist() for each in copies] == [[-1j]] * 2
    assert [each.is_conj() for each in (base.conj(), *copies)] == [True, False, False]
    with pytest.raises(RuntimeError, match="read-only"):
        base.expand(3).conj().add_(1)


def backward_of(function, x):
    x = x.clone().requires_grad_()
    function(x).backward()
    return x.grad


@pytest.mark.parametrize("view", ["real", "imag", "mH"])
@pytest.mark.parametrize(
    "transformed",
    [
        lambda T, f, x: backward_of(T.compile(f, static=True) if T is ctorch else f, x),
        lambda T, f, x: backward_of(lambda x: T.func.vmap(f)(x[None]).sum(), x),
        lambda T, f, x: (
            T.func.jvp(f, (x,), (x,))[1] if T is ctorch else (backward_of(f, x) * x).sum()
        ),
        lambda T, f, x: T.func.vmap(T.func.grad(f))(x[None]),
    ],
)
def test_a_stand_in_follows_writes_under_any_transform(view, transformed):
    def run(T):
        def function(x):
            base = x * (1 + 2j)
            shown = getattr(base, view)
            base[1:].mul_(x[1:] * (3 + 1j))
            return (shown * (2 + 1j)).real.square().sum()

        return transformed(T, function, T.tensor(VALUES.real)).numpy()

    np.testing.assert_allclose(run(ctorch), run(torch))


def test_a_static_plan_returns_a_stand_in_with_its_gradient():
    step = ctorch.compile(lambda x: x.mH[0].imag, static=True)
    for _ in range(3):
        gradient = backward_of(lambda x: step(x).sum(), ctorch.tensor([[1j, 2j]]))
        assert gradient.tolist() == [[-1j, 0]]
