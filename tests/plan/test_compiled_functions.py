"""What ctorch.compile does with arguments, results, Python state and mistakes."""

import copy
import functools
import inspect
import pickle
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from support import collector_off

import ctorch
from ctorch import nn
from ctorch.plan import CaptureError, RecompileWarning, _function
from ctorch.testing import assert_close

GAIN = 2.0


def test_the_code_runs_once_for_each_kind_of_call():
    @ctorch.compile
    def scale(x, factor=2):
        return x * factor

    x = ctorch.ones(2, 2)
    calls = [(x,), (x + 1,), (x, 3), (x, 3.0), (x.long(),), (x[0],), (x.T,), (x, 3), (x,)]
    for arguments in calls:
        assert_close(scale(*arguments), arguments[0] * (arguments[1:] or (2,))[0])
    assert scale._captures == 6


def test_the_cache_is_bounded_and_recompiling_warns():
    double = ctorch.compile(lambda x: x * 2)
    with pytest.warns(RecompileWarning, match=r"from \[8\] .* to \[9\]") as caught:
        for size in range(_function.MOST_RECORDINGS + 5):
            assert double(ctorch.ones(size)).sum() == 2 * size
    assert len(caught) == 1 and caught[0].filename == __file__
    assert len(double._entries) == _function.MOST_RECORDINGS


@dataclass
class Batch:
    x: ctorch.Tensor
    name: str


def test_pytrees_go_in_and_come_out():
    @ctorch.compile
    def function(batch, *, extra):
        return {"a": [Batch(batch.x + extra["y"][0], batch.name), None], "b": batch.x.max(0)}

    for value in (1.0, 2.0):
        x = ctorch.full((2,), value)
        result = function(Batch(x, "n"), extra={"y": [x]})
        assert result["a"][0].x.tolist() == [2 * value] * 2 and result["a"][0].name == "n"
        assert result["a"][1] is None and result["b"].values.item() == value


def test_changes_to_arguments_are_repeated():
    @ctorch.compile(backend="eager")
    def advance(batch, cache):
        batch.x, cache[0], cache[1]["last"] = batch.x + 1, cache[0] * 2, batch.x
        return cache

    for _ in range(2):
        batch, cache = Batch(ctorch.zeros(()), "n"), [ctorch.ones(()), {"last": ctorch.ones(())}]
        assert all(advance(batch, cache) is cache for _ in range(3))
        assert (batch.x, cache[0], cache[1]["last"]) == (3, 8, 2)
    assert advance._captures == 1


def test_a_dataclass_with_a_model_is_followed_like_any_object():
    @dataclass
    class Runner:
        model: nn.Module
        calls: int = 0

        @ctorch.compile(backend="eager")
        def run(self, x):
            self.calls += 1
            return self.model(x)

    runner = Runner(nn.ReLU())
    assert [runner.run(ctorch.ones(())) for _ in range(12)] == [1] * runner.calls == [1] * 12


def test_a_new_object_that_is_returned_is_never_reused():
    box = ctorch.compile(lambda x: SimpleNamespace(x=x))
    with pytest.warns(RecompileWarning, match="returns a new SimpleNamespace"):
        assert [box(ctorch.tensor(value)).x.item() for value in range(12)] == list(range(12))


def test_what_never_settles_is_seldom_captured():
    shift = ctorch.compile(lambda x, step: x + step, backend="eager")
    with pytest.warns(RecompileWarning, match="Python argument"):
        assert [shift(ctorch.zeros(()), step).item() for step in range(300)] == list(range(300))
    assert shift._captures < 50
    for _ in range(60):
        shift(ctorch.zeros(()), -1)
    assert "add" in ctorch.describe(shift)


def test_results_share_memory_exactly_where_eager_ones_do():
    @ctorch.compile
    def function(x):
        y = x + 1
        return x, x[1:], y, y[:1], y.clone(), x + 1, ctorch.tensor([5.0])

    for _ in range(2):
        x = ctorch.zeros(2)
        same, part, y, head, twin, again, constant = function(x)
        for each in (part, head, constant):
            each += 10
        assert same is x and x.tolist() == [0, 10] and y.tolist() == [11, 1]
        assert twin.tolist() == again.tolist() == [1, 1] and constant.item() == 15


def test_arguments_are_written_in_place_and_their_versions_move():
    @ctorch.compile
    def swap(a, b):
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)

    a, b = ctorch.zeros(2), ctorch.ones(2)
    pending = (ctorch.ones(2, requires_grad=True) * a).sum()
    for _ in range(3):
        swap(a, b)
    assert (a.tolist(), b.tolist(), a._version) == ([1, 1], [0, 0], 3)
    with pytest.raises(RuntimeError, match="inplace"):
        pending.backward()
    frozen = np.zeros(2, np.float32)
    frozen.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        swap(a, ctorch.from_numpy(frozen))


def test_inputs_that_share_memory():
    def function(a, b):
        a += 1
        return a + b

    compiled = ctorch.compile(function)
    for pick in (lambda x: (x[:2], x[2:]), lambda x: (x, x), lambda x: (x[:2], x[1:3])):
        ours, theirs = ctorch.arange(4.0), ctorch.arange(4.0)
        assert_close([compiled(*pick(ours)), ours], [function(*pick(theirs)), theirs])
    x = ctorch.arange(4.0)
    with pytest.warns(RecompileWarning, match="shares memory"):
        assert compiled(x[:3], x[1:]).tolist() == [3, 5, 6]
    with pytest.raises(RuntimeError, match="fullgraph"):
        ctorch.compile(function, fullgraph=True)(x[:3], x[1:])


def test_memory_that_is_shared_out_of_sight():
    function = ctorch.compile(lambda a, b: a.add_(1) * 0 + b, backend="eager")
    assert function(ctorch.zeros(2), ctorch.zeros(2)).tolist() == [0, 0]
    array = np.zeros(3, np.float32)
    assert function(ctorch.from_numpy(array[:2]), ctorch.from_numpy(array[1:])).tolist() == [1, 0]


@pytest.mark.parametrize("written", [0, 1])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x, x[:2]),
        lambda x: (y := x * 2, y[1:].T),
        lambda x: ((y := x * 2)[:2], y[1:]),
    ],
    ids=["of an argument", "of a result", "overlapping"],
)
def test_gradients_follow_writes_to_views_that_were_returned(function, written):
    def gradient(function):
        leaf = ctorch.ones(4, 2, requires_grad=True)
        results = function((leaf + 1)[1:])
        results[written].mul_(3)
        results[1 - written].sum().backward()
        return leaf.grad

    compiled = ctorch.compile(function, backend="eager")
    assert_close([gradient(compiled), gradient(compiled)], [gradient(function)] * 2)


def test_a_switch_that_outlasts_the_call():
    freeze = ctorch.compile(lambda: ctorch.set_grad_enabled(False) and None)
    for _ in range(2):
        with ctorch.enable_grad():
            freeze()
            assert not ctorch.is_grad_enabled()


READS = {
    "item": lambda x: x.sum().item(),
    "branch": lambda x: 1 if x.sum() > 0 else 2,
    "print": lambda x: print(x),
    "mask": lambda x: x[x > 0],
    "numpy": lambda x: np.asarray(x),
    "dlpack": lambda x: np.from_dlpack(x),
}


@pytest.mark.parametrize("read", READS)
def test_reading_values_points_at_the_line_and_changes_nothing(read):
    layer = nn.Linear(2, 2)
    optimizer = ctorch.optim.Adam(layer.parameters())
    before, state = layer.weight.clone(), ctorch.get_rng_state()

    @ctorch.compile
    def step(x):
        nn.functional.dropout(layer(x)).sum().backward()
        optimizer.step()
        READS[read](x)

    with pytest.raises(
        CaptureError, match=f"{__file__}, line {READS[read].__code__.co_firstlineno}"
    ):
        step(ctorch.ones(2))
    assert ctorch.equal(layer.weight, before) and layer.weight._version == before._version + 1
    assert layer.weight.grad is None and not optimizer.state
    assert ctorch.equal(ctorch.get_rng_state(), state)


def test_globals_closures_and_attributes_are_watched(monkeypatch):
    class Settings:
        __slots__ = ("shift",)
        power = 1

    settings, table, offset = Settings(), {"scales": [1.0]}, ctorch.zeros(())
    settings.shift = 0.0

    def function(x):
        return (x * GAIN * table["scales"][0] + settings.shift + offset) ** settings.power

    compiled, x = ctorch.compile(function), ctorch.ones(())
    assert compiled(x) == 2
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert compiled(x) == 3
    table["scales"][0] = 2.0
    assert compiled(x) == 6
    settings.shift = 1.0
    assert compiled(x) == 7
    offset = ctorch.ones(())
    assert compiled(x) == 8
    Settings.power = 2
    assert compiled(x) == 64


class Trainer:
    def __init__(self):
        self.hidden, self.history, self.step = ctorch.zeros(2), [], 0
        self.optimizer = ctorch.optim.SGD([nn.Parameter(ctorch.ones(1))])

    @ctorch.compile
    def advance(self, x):
        self.optimizer.step()
        self.hidden = self.hidden * 2 + x
        self.history.append(self.hidden.sum())


def test_assignments_are_repeated_and_unread_state_is_ignored():
    for trainer in (Trainer(), Trainer()):
        for _ in range(5):
            trainer.advance(ctorch.ones(2))
            trainer.step += 1
        assert [each.item() for each in trainer.history] == [2, 6, 14, 30, 62]
    assert Trainer.advance._captures <= 4


def test_a_counter_that_steers_the_code_is_followed():
    count = 0

    @ctorch.compile
    def every_third(x):
        nonlocal count
        count += 1
        return x * (count % 3 == 0)

    assert [every_third(ctorch.ones(())).item() for _ in range(6)] == [0, 0, 1, 0, 0, 1]


def test_a_tensor_cached_out_of_sight_gets_its_values():
    @functools.cache
    def mask(size):
        return ctorch.ones(size, size).tril()

    masked = ctorch.compile(lambda x: x * mask(len(x)))
    assert [masked(ctorch.ones(2, 2)).sum().item() for _ in range(3)] == [3, 3, 3]
    assert mask(2).tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("source", ["random", "numpy", "generator", "iterator"])
def test_outside_draws_are_never_frozen(source):
    generator, numbers = np.random.default_rng(0), iter(range(99))
    draw = {
        "random": lambda: random.random(),
        "numpy": lambda: np.random.rand(),
        "generator": lambda: generator.random(),
        "iterator": lambda: next(numbers),
    }[source]
    shifted = ctorch.compile(lambda x: x + draw())
    with pytest.warns(RecompileWarning, match="draws from"):
        assert len({shifted(ctorch.zeros(())).item() for _ in range(14)}) == 14


def test_generators_that_are_given_made_or_seeded_inside():
    def function(given):
        made = ctorch.Generator().manual_seed(3)
        first = ctorch.rand(2, generator=given), ctorch.rand(2, generator=made)
        ctorch.manual_seed(4)
        return *first, ctorch.rand(2)

    compiled, generators = ctorch.compile(function), [ctorch.Generator(), ctorch.Generator()]
    for _ in range(3):
        assert_close(compiled(generators[0]), function(generators[1]))


def test_batch_norm_of_a_constant():
    def function(gain):
        return nn.functional.batch_norm(ctorch.arange(8.0).view(4, 2), None, None, gain, None, True)

    assert_close(ctorch.compile(function)(ctorch.ones(2)), function(ctorch.ones(2)))


def test_a_check_whose_result_is_unused_still_runs(each_cpu_plugin):
    draw = ctorch.compile(ctorch.bernoulli)
    assert draw(ctorch.ones(2)).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="bernoulli"):
        draw(ctorch.full((2,), 2.0))


def test_gradients_flow_through_several_calls_and_outer_graphs():
    layer = nn.Linear(3, 3)

    def gradients(module):
        layer.zero_grad()
        x = ctorch.ones(2, 3, requires_grad=True)
        loss = module(module(x * layer.bias).tanh()).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return x.grad, layer.weight.grad, layer.bias.grad

    assert_close(gradients(ctorch.compile(layer)), gradients(layer))


def test_an_unused_result_sends_no_gradient():
    a, b = (ctorch.zeros(2, requires_grad=True) for _ in range(2))
    used, _ = ctorch.compile(lambda: (a * 2, a.log() * b))()
    used.sum().backward()
    assert a.grad.tolist() == [2, 2] and b.grad is None


def test_a_saved_tensor_that_was_overwritten_is_an_error():
    result = ctorch.compile(ctorch.exp)(ctorch.ones(2, requires_grad=True))
    result += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


def test_second_derivatives_work_inside_and_are_refused_outside():
    @ctorch.compile
    def curvature(x):
        x.requires_grad_()
        (slope,) = ctorch.autograd.grad(x.pow(3).sum(), x, create_graph=True)
        slope.sum().backward()

    for value in (1.0, 2.0):
        curvature(x := ctorch.full((2,), value))
        assert x.requires_grad and x.grad.tolist() == [6 * value] * 2
    with pytest.raises(RuntimeError, match="cannot itself be differentiated"):
        ctorch.autograd.grad(ctorch.compile(ctorch.sin)(x).sum(), x, create_graph=True)


@pytest.mark.parametrize("backward_inside", [False, True])
def test_a_leaf_made_inside_gets_its_gradient(backward_inside):
    @ctorch.compile(backend="eager")
    def attack(x):
        nudge = nn.Parameter(ctorch.zeros(2))
        nudge.label = "nudge"
        loss = (x * nudge).sum()
        return nudge, loss.backward() if backward_inside else loss

    for value in (1.0, 2.0):
        nudge, loss = attack(ctorch.full((2,), value))
        if not backward_inside:
            loss.backward()
        assert nudge.grad.tolist() == [value] * 2
        assert type(nudge) is nn.Parameter and nudge.label == "nudge"


def test_a_backward_pass_into_an_outer_graph():
    weight = ctorch.ones((), requires_grad=True)
    finish = ctorch.compile(lambda y: (y * weight).backward())
    for value in (1.0, 2.0, 3.0):
        weight.grad = None
        finish(weight * value)
        assert weight.grad == 2 * value


def test_retain_grad_inside_runs_eagerly():
    def function(x):
        hidden = x * 2
        hidden.retain_grad()
        return hidden, hidden.square().sum()

    with pytest.warns(RecompileWarning, match="retain_grad"):
        hidden, loss = ctorch.compile(function)(ctorch.ones(1, requires_grad=True))
    loss.backward()
    assert hidden.grad == 4


def test_a_compiled_module_is_the_module_in_all_else():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    compiled, x = ctorch.compile(model), ctorch.ones(4, 2)
    assert list(compiled.state_dict()) == list(model.state_dict())
    assert list(nn.Sequential(compiled).state_dict()) == ["0.0.weight", "0.0.bias"]
    assert compiled.eval() is compiled and not (model.training or compiled.training)
    assert compiled.double() is compiled and next(compiled.parameters()) is model[0].weight
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert twin[0] is not model[0]
        assert_close(twin(x.double()), model(x.double()))
    assert_close(ctorch.compile(lambda x: compiled(x) + 1)(x.double()), model(x.double()) + 1)


def test_a_module_compiled_in_place_can_be_copied_and_saved():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout(1.0)), ctorch.ones(4, 2)
    expected, names = model[0](x), list(model.state_dict())
    for _ in range(2):
        model.compile(backend="eager")
    assert not model(x).any() and list(model.state_dict()) == names
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(twin.eval()(x), expected)
        assert "plan of" in ctorch.describe(twin.forward) and not model(x).any()
    assert pickle.loads(pickle.dumps(doubled)) is doubled


@ctorch.compile
def doubled(x):
    return x * 2


def test_an_inner_compiled_module_is_watched_by_an_outer_function():
    inner = ctorch.compile(nn.Dropout(1.0))
    outer = ctorch.compile(lambda x: inner(x))
    assert outer(ctorch.ones(1)) == 0
    inner.eval()
    assert outer(ctorch.ones(1)) == 1


def test_threads_get_their_own_answers():
    square = ctorch.compile(lambda x: ((x + 1) @ (x + 1)).sum())
    with ThreadPoolExecutor(4) as pool:
        sums = list(
            pool.map(lambda n: square(ctorch.full((32, 32), float(n))).item(), [*range(8)] * 30)
        )
    assert sums == [(n + 1) ** 2 * 32**3 for n in range(8)] * 30


def test_a_call_keeps_neither_its_arguments_nor_its_results():
    function = ctorch.compile(lambda x: x.exp() + 1)
    for _ in range(2):
        with collector_off():
            x = ctorch.ones(3, requires_grad=True)
            result = function(x)
            memories = [weakref.ref(each._handle) for each in (x, result)]
            del x, result
            assert [each() for each in memories] == [None, None]


def test_settings_and_mistakes():
    def documented(x, y=1):
        """Its text."""

    assert ctorch.compile(documented, disable=True) is documented
    compiled = ctorch.compile(mode="reduce-overhead")(documented)
    assert compiled.__doc__ == "Its text." and list(inspect.signature(compiled).parameters) == [
        "x",
        "y",
    ]
    assert "not been called" in ctorch.describe(compiled)
    with pytest.raises(ValueError, match="backend must be"):
        ctorch.compile(documented, backend="tvm")
    with pytest.raises(TypeError, match="function or a module"):
        ctorch.compile(3)
    with pytest.raises(TypeError, match="from_numpy"):
        compiled(np.ones(2))


def test_the_profiler_names_ops_kernels_and_plan_nodes(capsys):
    x, fused = ctorch.ones(200, 200), ctorch.compile(lambda x: (x + 1).relu())
    with ctorch.profile() as profile:
        for _ in range(3):
            x @ x, x[0].lerp(x[1], 0.5), fused(x)
    calls = {(row.op, row.kernel): row.calls for row in profile.rows}
    assert calls["matmul", "cpu_numba"] == calls["lerp", "decomposition"] == 3
    assert calls["select", "cpu_numpy"] == 6 and calls["fused[add, relu]", "cpu_numba"] == 3
    assert "matmul" in capsys.readouterr().out and min(row.seconds for row in profile.rows) >= 0


def test_the_profiler_cannot_start_inside_a_capture():
    @ctorch.compile
    def function(x):
        with ctorch.profile():
            return x + 1

    with pytest.raises(RuntimeError, match="around the call"):
        function(ctorch.ones(1))


def test_a_profile_includes_those_inside_it():
    x = ctorch.ones(2)
    with ctorch.profile(quiet=True) as outer:
        x.exp()
        with ctorch.profile(quiet=True):
            x.exp()
    assert [(row.op, row.calls) for row in outer.rows] == [("exp", 2)]
