"""Generated programs of ops, views, writes, Python state, reads and errors, against eager."""

import numpy as np
import pytest
from compiling import deferred, eager, static
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.nn import functional as F
from ctorch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::ctorch.plan.RecompileWarning")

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
    lambda a, b: a.diagonal().mul_(2),
    lambda a, b: a.index_put_((ctorch.tensor([0, 2]),), b[:2].clone(), accumulate=True),
]


class World:
    """What a program reads and changes besides its argument."""

    def __init__(self):
        self.turn, self.log, self.memory = 0, [], ctorch.zeros(4, 4, dtype=ctorch.float64)
        self.array = np.ones((4, 4))
        self.shared = ctorch.from_numpy(self.array)

    def scale(self, a, b):
        return a * (1 + self.turn / 8)

    def alternate(self, a, b):
        return a.cos() if self.turn % 2 else b

    def remember(self, a, b):
        a, self.memory = self.memory, a.detach()
        return a

    def note(self, a, b):
        self.log.append(a.detach()[self.turn % 2])
        return b

    def branch(self, a, b):
        return a if a.sum() > b.sum() + 0.0123 else -b

    def read(self, a, b):
        return b + a[0, 1].item()

    def mask(self, a, b):
        return b + a[a > 0.0123].sum()

    def share(self, a, b):
        result = a * self.shared
        self.array[self.turn % 4] += 1
        self.shared[0].copy_(b[1].detach())
        return result

    def catch(self, a, b):
        try:
            return a + b[ctorch.tensor([self.turn])]
        except IndexError:
            return a - 1

    def fail(self, a, b):
        if self.turn == 3:
            raise ZeroDivisionError
        return a


PYTHON = [each for name, each in vars(World).items() if not name.startswith("_")]


def programs(ops, shortest):
    step = st.tuples(st.sampled_from(ops), st.integers(0, 9), st.integers(0, 9))
    return st.lists(step, min_size=shortest, max_size=12)


def play(program, backward_inside, wrap, calls):
    ctorch.manual_seed(0)
    weight = ctorch.randn(4, 4, dtype=ctorch.float64, requires_grad=True)
    state, world = ctorch.randn(4, 4, dtype=ctorch.float64), World()

    def function(x):
        values = [x, state, weight * 1]
        outside = {id(each._version_counter) for each in (x, state, world.memory)}
        for op, first, second in program:
            a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
            if op in WRITES:
                if id(a._version_counter) in outside:  # these stay out of the graph
                    a, b = a.detach(), b.detach()
                op(a, b)
                values.append(a)
            else:
                values.append(op(a, b) if op in PURE else op(world, a, b))
        loss = sum(each.sum() for each in values[-2:]) + weight.sum()
        if backward_inside:
            loss.backward()
        return loss, *values[-3:]

    compiled, seen = wrap(function), []
    for world.turn in range(calls):
        x = ctorch.randn(4, 4, dtype=ctorch.float64)
        try:
            results = compiled(x)
            if not backward_inside:
                results[0].backward()
            seen += [each.detach() for each in results]
        except (ZeroDivisionError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not ("inplace" in str(error) and calls > 3):
                raise
            seen.append(type(error) is RuntimeError)
        seen += [x, state.clone(), 0 if weight.grad is None else weight.grad.clone()]
    return seen, world.log, world.memory, world.array


def check(program, backward_inside, wrap, calls):
    try:
        expected = play(program, backward_inside, eager, calls)
    except RuntimeError as error:
        assert "inplace" in str(error) or "in-place" in str(error)
    else:
        assert_close(play(program, backward_inside, wrap, calls), expected, rtol=1e-9, atol=1e-9)


@settings(max_examples=150)
@given(programs(PURE + WRITES + PYTHON, 2), st.booleans())
def test_any_python(program, backward_inside):
    check(program, backward_inside, deferred, calls=6)


@settings(max_examples=80)
@given(programs(PURE + WRITES, 2), st.booleans())
def test_replays(program, backward_inside):
    try:
        check(program, backward_inside, static, calls=3)
    except ctorch.plan.CaptureError as error:  # eager code fails only if that part is walked
        assert "modified by an inplace operation" in str(error)


@settings(max_examples=8)
@given(programs(PURE + WRITES, 4), st.booleans())
def test_on_the_tuned_plugin(program, backward_inside):
    check(program, backward_inside, ctorch.compile, calls=3)
