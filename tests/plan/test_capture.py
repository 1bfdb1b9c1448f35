"""`plan.capture` leaves no trace."""

import functools
from types import SimpleNamespace

import ctorch
from ctorch import nn
from ctorch.plan import PortableProgram, capture


class Forgetful(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.calls, self.history = 0, [[]]

    def step(self, x, cache, memo):
        self.weight.data = self.weight.data * 2
        self.calls += 1
        self.last = cache["x"] = memo.x = self(x)
        self.history[0].append(self.last)
        return self.last


def test_modules_and_arguments_are_put_back():
    model, cache, memo, x = Forgetful(), {}, SimpleNamespace(), ctorch.ones(2)
    weight = model.weight.clone()
    plan = capture(lambda *args: model.step(*args), [x, cache, memo])
    assert (model.calls, model.history, cache, vars(memo)) == (0, [[]], {}, {})
    assert not hasattr(model, "last") and ctorch.equal(model.weight, weight)
    (found,) = PortableProgram(plan).run([x.numpy()])
    ctorch.testing.assert_close(ctorch.from_numpy(found), model.step(x, cache, memo).detach())
    assert "__getattribute__" not in vars(nn.Module)


def test_a_tensor_that_is_stored_elsewhere_gets_its_values():
    positions, state, log = functools.cache(lambda n: ctorch.arange(n) + 5), ctorch.ones(2), []

    def function(x):
        log.append(state.add_(x) * 2)
        return positions(len(x))

    capture(function, [ctorch.ones(2)])
    assert positions(2).tolist() == [5, 6] and log[0].tolist() == [4, 4]
    assert state.tolist() == [1, 1] and state._version == 0
