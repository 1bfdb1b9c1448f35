"""`static=True`: what selects a plan, what stays live, and what it refuses."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from compiling import assert_like_eager, static

import ctorch
from ctorch import nn
from ctorch.plan import CaptureError, RecompileWarning
from ctorch.plan.static import _function


def test_the_code_runs_once_for_each_kind_of_call():
    runs = []
    scale = static(lambda x, factor=2: runs.append(0) or x * factor)
    x = ctorch.ones(2, 2)
    for arguments in [(x,), (x + 1,), (x, 3), (x, 3.0), (x.long(),), (x[0],), (x.T,), (x, 3), (x,)]:
        ctorch.testing.assert_close(scale(*arguments), arguments[0] * (arguments[1:] or (2,))[0])
    with ctorch.no_grad():
        scale(x)
    assert len(runs) == 7


def test_the_cache_is_bounded_and_recapturing_warns():
    double = static(lambda x: x * 2)
    with pytest.warns(RecompileWarning, match="pad to a few shapes") as caught:
        for size in range(_function.MOST_RECORDINGS + 5):
            assert double(ctorch.ones(size)).sum() == 2 * size
    assert len(caught) == 1 and caught[0].filename == __file__
    assert len(double._recordings) == _function.MOST_RECORDINGS


@dataclass
class Batch:
    x: ctorch.Tensor
    name: str


def test_pytrees_go_in_and_come_out():
    @static
    def function(batch, *, extra):
        return {"a": [Batch(batch.x + extra["y"][0], batch.name), None], "b": batch.x.max(0)}

    for value in (1.0, 2.0):
        x = ctorch.full((2,), value)
        result = function(Batch(x, "n"), extra={"y": [x]})
        assert result["a"][0].x.tolist() == [2 * value] * 2 and result["a"][0].name == "n"
        assert result["a"][1] is None and result["b"].values.item() == value
    assert function._captures == 1


def test_outside_tensors_are_live_and_python_values_are_not():
    state = SimpleNamespace(shift=ctorch.zeros(()), factor=1)
    function = static(lambda x: x * state.factor + state.shift)
    one = ctorch.ones(())
    assert function(one) == 1
    state.shift += 1
    state.factor = 5
    assert function(one) == 2
    state.shift.data = ctorch.tensor(10.0)
    assert function(one) == 11 and function._captures == 1
    state.shift = ctorch.tensor(20.0)
    assert function(one) == 25


@pytest.mark.parametrize("tracked", [False, True])
def test_an_argument_that_is_also_in_the_closure(tracked):
    def script(wrap):
        weight, other = (ctorch.full((2,), n, requires_grad=tracked) for n in (2.0, 3.0))
        function = wrap(lambda x: (x * weight + x).sum())
        results = [function(x) for x in (weight, other, weight, other)]
        if tracked:
            sum(results).backward()
        return results, [each.grad for each in (weight, other) if tracked]

    assert_like_eager(script, static)


@pytest.mark.parametrize("change", ["layout", "tracking", "hook", "sharing", "argument"])
def test_a_change_is_noticed_after_many_equal_calls(change):
    weight, x = nn.Parameter(ctorch.ones(2, 2), change == "hook"), ctorch.ones(2, 2)
    runs = []

    @ctorch.compile(static=True)
    def function(x):
        runs.append(None)
        return x * weight

    for _ in range(4):
        function(x)
    before = len(runs)
    if change == "layout":
        weight.data = ctorch.arange(4.0).view(2, 2).T
    elif change == "tracking":
        weight.requires_grad_()
    elif change == "hook":
        weight.register_hook(lambda grad: grad)
    else:
        x = weight.detach() if change == "sharing" else ctorch.arange(4.0).view(2, 2).T
    assert function(x).tolist() == (x * weight).tolist() and len(runs) > before


def test_modules_are_followed_through_any_method():
    class Decoder(nn.Dropout):
        def __init__(self):
            super().__init__(1.0)
            self.register_buffer("cache", ctorch.zeros(3))

        def advance(self, x, place):
            self.cache[place] = self.forward(x)
            return self.cache.sum()

    def script(wrap):
        model, seen = Decoder(), []
        advance = wrap(lambda x, place: model.advance(x, place))
        for change in (model.train, model.eval, model.double, model.train, model.eval):
            change()
            seen += [advance(ctorch.ones(1), ctorch.tensor([place])) for place in range(3)]
        return seen

    assert_like_eager(script, static)


def test_flags_and_tracking_that_the_function_sets_are_set_again():
    model = nn.Sequential(nn.Linear(1, 1), nn.Dropout(1.0))

    @static
    def evaluate(x):
        return model.eval().requires_grad_(False)(x)

    for _ in range(3):
        model.train().requires_grad_(True)
        assert evaluate(ctorch.ones(1)) != 0
        assert not (model[1].training or model[0].bias.requires_grad)
    assert evaluate._captures == 1


def test_gradients_accumulate_unless_they_are_cleared():
    def script(wrap):
        kept, cleared = (ctorch.ones(2, requires_grad=True) for _ in range(2))

        @wrap
        def step(x):
            cleared.grad = None
            ((kept + cleared) * x).sum().backward()

        seen = []
        for turn in range(6):
            step(ctorch.randn(2))
            seen += [kept.grad.clone(), cleared.grad]
            if turn == 3:
                kept.grad = None
        return seen

    assert_like_eager(script, static)


def test_a_first_call_may_fill_a_cache():
    mask = functools.cache(lambda size: ctorch.ones(size, size).tril())
    masked = static(lambda x: x * mask(len(x)))
    assert [masked(ctorch.ones(2, 2)).sum().item() for _ in range(4)] == [3] * 4
    assert mask(2).tolist() == [[1, 0], [1, 1]] and masked._captures == 2


def test_storing_a_tensor_in_every_call_is_refused_and_leaves_it_right():
    log, total = [], ctorch.zeros(())
    function = static(lambda x: log.append(total.add_(x) * 2))
    function(ctorch.ones(()))
    with pytest.raises(CaptureError, match="stores a tensor"):
        function(ctorch.ones(()))
    assert [each.item() for each in log] == [2, 4] and total == 1


@pytest.mark.parametrize("part", [lambda x: x, ctorch.Tensor.detach, lambda x: x[0]])
def test_storing_an_argument_is_refused(part):
    kept = []
    function = static(lambda x: kept.append(part(x)) or x * 2)
    with pytest.raises(CaptureError, match="stores a tensor"):
        for _ in range(2):
            function(ctorch.ones(2))


def test_an_array_that_it_makes_does_not_carry_over():
    function = static(lambda x: ctorch.from_numpy(np.ones(2, np.float32)).add_(x))
    assert function(ctorch.ones(2)).tolist() == [2, 2]
    with pytest.raises(CaptureError, match="NumPy's memory"):
        function(ctorch.ones(2))


def refilling(x):
    array = np.zeros(2, np.float32)
    first = x + ctorch.from_numpy(array)
    array += 1
    return first


def reading_in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(SHARED.add_(1).tolist).result()


def stepping_a_schedule():
    optimizer = ctorch.optim.SGD([nn.Parameter(ctorch.ones(1))], lr=1.0)
    schedule = ctorch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    return lambda x: (optimizer.step(), schedule.step())


def in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ctorch.add, x * 2, 1).result()


def tracked():
    return ctorch.ones(2, requires_grad=True) * 2


SHARED = ctorch.ones(3)
REFUSED = {
    "NumPy array": (lambda x: x, lambda: np.ones(2)),
    "returns a SimpleNamespace": (lambda x: SimpleNamespace(x=x), tracked),
    "changes a container": (lambda cache: cache.append(cache[0] + 1), lambda: [ctorch.ones(1)]),
    "part of a graph": (lambda x: x.mul_(2), tracked),
    "made outside": (lambda x: x.sum().backward(), tracked),
    "retain_grad": (lambda x: (y := x * 2).retain_grad() or y.sum(), tracked),
    "other memory": (lambda x: setattr(x, "data", x * 2), lambda: ctorch.ones(1)),
    "overlaps": (lambda x: SHARED.add_(1)[:2] + x, lambda: SHARED.data[1:]),
    "another thread": (in_a_thread, lambda: ctorch.ones(1)),
    "went to another thread": (reading_in_a_thread, tracked),
    "changes a NumPy array": (refilling, tracked),
    "gradients switched": (lambda x: ctorch.set_grad_enabled(False) and None, tracked),
    "scheduler outside": (stepping_a_schedule(), tracked),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_replayed_is_refused(cause):
    function, argument = REFUSED[cause]
    with pytest.raises(CaptureError, match=cause):
        static(function)(argument())
    assert ctorch.is_grad_enabled() and SHARED.tolist() == [1] * 3


def test_a_refusal_changes_no_tensor():
    layer = nn.Linear(2, 2)
    optimizer = ctorch.optim.Adam(layer.parameters())
    before, version, state = layer.weight.clone(), layer.weight._version, ctorch.get_rng_state()

    @static
    def step(x):
        loss = nn.functional.dropout(layer(x)).sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    with pytest.raises(CaptureError, match=r"loss\.item"):
        step(ctorch.ones(2))
    assert ctorch.equal(layer.weight, before) and layer.weight._version == version
    assert layer.weight.grad is None and ctorch.equal(ctorch.get_rng_state(), state)


def test_its_backward_pass_cannot_be_differentiated():
    x = ctorch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="cannot itself be differentiated"):
        ctorch.autograd.grad(static(ctorch.sin)(x).sum(), x, create_graph=True)
