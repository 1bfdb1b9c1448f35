"""Random programs with views, writes, state and gradients, compiled against eager."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.nn import functional as F
from ctorch.testing import assert_close

# Eager code fails only if a backward pass does go through what a program has overwritten.
pytestmark = pytest.mark.filterwarnings("ignore:compile.*modified by an inplace operation")

# Each takes two 4x4 tensors and gives one.
PURE = [
    lambda a, b: a + b,
    lambda a, b: (a * b).tanh(),
    lambda a, b: (a - 1).relu(),
    lambda a, b: (a @ b).sin(),
    lambda a, b: F.linear(a, b, b[0]).sigmoid(),
    lambda a, b: ctorch.where(a > b + 0.123, a, b),
    lambda a, b: a - b.mean(0),
    lambda a, b: a.softmax(1),
    lambda a, b: F.dropout(a, 0.3),
    lambda a, b: ctorch.cat([a[:1], b[1:]]),
    lambda a, b: a.clone(),
    lambda a, b: a.contiguous(),
    lambda a, b: ctorch.zeros(4, 4, dtype=a.dtype),
    lambda a, b: ctorch.arange(16, dtype=a.dtype).view(4, 4) / 16,
    lambda a, b: a.T,
    lambda a, b: a.reshape(2, 8).T.reshape(4, 4),
    lambda a, b: a.detach(),
    lambda a, b: a[:],
]
WRITES = [
    lambda a, b: a.add_(b.clone()),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.copy_(b.clone()),
    lambda a, b: a.zero_(),
    lambda a, b: a[1].copy_(b[:, 2].clone()),
    lambda a, b: a[:, ::2].sub_(1),
    lambda a, b: a.T[2:].fill_(0.25),
    lambda a, b: a.index_put_((ctorch.tensor([0, 2]),), b[:2].clone(), accumulate=True),
]
STEPS = st.tuples(st.sampled_from(range(len(PURE + WRITES))), st.integers(0, 9), st.integers(0, 9))


def play(program, backward_inside, wrap):
    ctorch.manual_seed(0)
    weight = ctorch.randn(4, 4, dtype=ctorch.float64, requires_grad=True)
    state = ctorch.randn(4, 4, dtype=ctorch.float64)

    def function(x):
        values = [x, state, weight * 1]
        for op, first, second in program:
            a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
            if op >= len(PURE) and id(a._version_counter) in (
                id(x._version_counter),
                id(state._version_counter),
            ):
                a, b = a.detach(), b.detach()  # so that the caller's tensors stay out of the graph
            values.append(PURE[op](a, b) if op < len(PURE) else a)
            if op >= len(PURE):
                WRITES[op - len(PURE)](a, b)
        loss = sum(each.sum() for each in values[-2:]) + weight.sum()
        if backward_inside:
            loss.backward()
        return loss, *values[-3:]

    compiled, seen = wrap(function), []
    for _ in range(3):
        x = ctorch.randn(4, 4, dtype=ctorch.float64)
        results = compiled(x)
        if not backward_inside:
            results[0].backward()
        seen += [x, state.clone(), weight.grad.clone(), *(each.detach() for each in results)]
    return seen


def check(program, backward_inside, wrap):
    try:
        expected = play(program, backward_inside, lambda function: function)
    except RuntimeError as error:
        assert "inplace" in str(error) or "in-place" in str(error)
    else:
        assert_close(play(program, backward_inside, wrap), expected, rtol=1e-10, atol=1e-10)


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=2, max_size=12), st.booleans())
def test_on_the_portable_replay(program, backward_inside):
    check(program, backward_inside, ctorch.compile(backend="eager"))


@settings(max_examples=40)
@given(st.lists(STEPS, min_size=4, max_size=12), st.booleans())
def test_on_the_tuned_plugin(program, backward_inside):
    check(program, backward_inside, ctorch.compile)
