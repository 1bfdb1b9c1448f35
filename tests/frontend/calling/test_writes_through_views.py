import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch


def view_step(data, shape):
    """A function that takes some view of a tensor of `shape`, in either framework."""
    kinds = ["unsqueeze", "reshape"] + ["slice", "select", "permute"] * bool(shape)
    kind = data.draw(st.sampled_from(kinds))
    if kind == "unsqueeze":
        return lambda x: x.unsqueeze(0)
    if kind == "reshape":
        return lambda x: x.reshape(-1)
    if kind == "permute":
        order = data.draw(st.permutations(range(len(shape))))
        return lambda x: x.permute(order)
    dim = data.draw(st.integers(0, len(shape) - 1))
    start = data.draw(st.integers(0, shape[dim] - 1))
    part = start if kind == "select" else slice(start, None, data.draw(st.integers(1, 2)))
    return lambda x: x[(slice(None),) * dim + (part,)]


WRITES = [
    lambda view, scale: view.mul_(scale),
    lambda view, scale: view.add_(scale, alpha=2),
    lambda view, scale: view.copy_(scale * scale),
    lambda view, scale: view.copy_(view.clone().sin()),
    lambda view, scale: view.zero_(),
]


@settings(max_examples=300)
@given(st.data())
def test_random_programs_match_pytorch_to_second_order(data):
    values = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 4))
    leaves = {
        T: (T.tensor(values, requires_grad=True), T.tensor(values[0, 0, 0], requires_grad=True))
        for T in (ctorch, torch)
    }
    is_tracked, order = data.draw(st.booleans()), data.draw(st.permutations(range(3)))
    aliases = {
        T: [(x if is_tracked else x.detach()).permute(order) * 1] for T, (x, _) in leaves.items()
    }
    for _ in range(data.draw(st.integers(1, 8))):
        chosen = data.draw(st.integers(0, len(aliases[torch]) - 1))
        if data.draw(st.booleans()):
            step = view_step(data, aliases[torch][chosen].shape)
            for tensors in aliases.values():
                tensors.append(step(tensors[chosen]))
        else:
            write = data.draw(st.sampled_from(WRITES))
            for T, tensors in aliases.items():
                write(tensors[chosen], leaves[T][1])
            # Unless its nodes are read, PyTorch mistakes a view of a once plain base for a leaf.
            has_node = {T: [each.grad_fn is not None for each in aliases[T]] for T in aliases}
            assert has_node[ctorch] == has_node[torch]

    outcomes = []
    for T, (x, scale) in leaves.items():
        loss = sum((each**2).sum() * i for i, each in enumerate(aliases[T], 1))
        first = T.autograd.grad(loss + (x * scale).sum(), (x, scale), create_graph=True)
        second = T.autograd.grad(sum((each**2).sum() for each in first), (x, scale))
        outcomes.append([each.detach().numpy() for each in (*aliases[T], *first, *second)])
    for ours, theirs in zip(*outcomes, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def test_an_op_that_overwrites_what_it_needs_keeps_a_copy():
    x = ctorch.tensor([2.0, 3.0], requires_grad=True)
    y = x + 0
    y.mul_(y).sum().backward()
    assert x.grad.tolist() == [4, 6]


def test_refused_writes_change_nothing():
    x = ctorch.ones(2, requires_grad=True)
    hidden, frozen = x * 1, np.ones(2, np.float32)
    frozen.flags.writeable = False
    with ctorch.no_grad():
        blind = hidden[:1]
    for target, message in [
        (x, "a leaf that requires grad"),
        (x[0], "a view of a leaf"),
        (blind, "made under no_grad"),
        (hidden.unbind()[0], "one of several views"),
        (hidden.expand(3, 2), "share one memory location"),
        (hidden.expand(3, 2)[0], "view of an expanded tensor"),
        (ctorch.from_numpy(frozen), "read-only"),
    ]:
        for write in (lambda t: t.add_(1), lambda t: t.zero_(), lambda t: t.__setitem__(..., 5)):
            with pytest.raises(RuntimeError, match=message):
                write(target)
        assert bool((target == 1).all())
        assert target._version == 0


def test_a_tensor_that_changes_shape_in_place_keeps_its_graph_and_its_views():
    x = ctorch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    hidden = x * 1
    row = hidden[0]
    hidden.t_().unsqueeze_(0)
    hidden[0, 1].mul_(10)
    assert (hidden.shape, row.tolist()) == ((1, 2, 2), [1, 20])
    row.sum().backward()
    assert x.grad.tolist() == [[1, 10], [0, 0]]


def test_data_and_numpy_bypass_versions_but_detach_does_not():
    x = ctorch.ones(2)
    x.data.add_(1)
    x.numpy()[0] = 5
    assert (x._version, x.tolist()) == (0, [5, 2])
    x.detach()[0] = 1
    assert x._version == 1


def test_a_write_whose_gradient_saves_no_operand_is_recorded_without_a_temporary():
    def outcome(is_in_place):
        x = ctorch.tensor([1.0, -2.0, 3.0], requires_grad=True)
        y, other = x * 2, x.square()
        y = y.add_(other).sub_(0.5).relu_() if is_in_place else (y + other - 0.5).relu()
        (first,) = ctorch.autograd.grad(y.square().sum(), x, create_graph=True)
        return y.tolist(), first.tolist(), ctorch.grad(first.sum(), x)[0].tolist()

    assert outcome(False) == outcome(True) == outcome(True)

    y = ctorch.tensor([1.0, -2.0], requires_grad=True) * 2
    y.retain_grad()
    y.add_(y).exp_().sum().backward(retain_graph=True)
    assert y.grad.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.add_(1).sum().backward()
