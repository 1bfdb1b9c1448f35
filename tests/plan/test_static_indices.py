"""A rank-0 tensor as an index stays a tensor in a static plan."""

import pytest

import ctorch
from ctorch.testing import assert_close


def reading(x, at):
    leaf = x.clone().requires_grad_()
    picked = leaf[at].sum() + leaf[1:, at, None].sum() + leaf[at, ..., at - 1].square().sum()
    at.add_(1)
    return picked.detach(), *ctorch.grad(picked, leaf), x[[0, 2], :, at]


def writing(x, at):
    x[at] = x[at] + 1
    x[:, at, 1:] = 7
    at.add_(1)
    return x.sum()


@ctorch.no_grad()
def following(x, at):
    row = x[at]
    at.add_(1)
    x.mul_(2)
    return row + 1


@pytest.mark.parametrize("function", [reading, writing, following])
def test_each_call_uses_the_index_that_it_is_given(function):
    compiled, outcomes = ctorch.compile(function, static=True), []
    for run in (compiled, function):
        x, at = ctorch.arange(64.0).view(4, 4, 4), ctorch.tensor(-1)
        outcomes.append([[run(x, at) for _ in range(4)], x, at])
    assert_close(*outcomes)
    with pytest.raises(IndexError):
        compiled(x, at + 1)


def test_a_write_that_the_copy_would_lose_is_refused():
    def around(x, at):
        row = x[at]
        x.mul_(2)
        return row

    x, at = ctorch.ones(3, 2), ctorch.tensor(1)
    with pytest.raises(RuntimeError, match="read-only"):
        ctorch.compile(lambda x, at: x[at].zero_(), static=True)(x, at)
    with pytest.raises(RuntimeError, match="still in use"):
        ctorch.compile(around, static=True)(x, at)
    assert x.tolist() == [[1, 1]] * 3
