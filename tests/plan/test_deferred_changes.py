"""Which calls get plans when shapes, numbers and ops keep changing, and what that costs."""

import functools
import gc
import random
import sys
import weakref
from types import ModuleType

import numpy as np
import pytest
from compiling import breaks, deferred, is_planned, static
from support import registered, toy_plugin

import ctorch
from ctorch import nn
from ctorch.plan import RecompileWarning
from ctorch.plan.deferred import _segment
from ctorch.testing import assert_close


def compiles(function):
    return function._histories.compiles


@pytest.fixture
def recorded(monkeypatch):
    """A list with an entry for each op that gets recorded."""
    ops, add = [], _segment.Segment.add
    monkeypatch.setattr(_segment.Segment, "add", lambda *call: ops.append(0) or add(*call))
    return ops


def test_growing_arguments_are_not_even_recorded_and_shapes_that_return_get_plans(recorded):
    extend = deferred(lambda past, x: [ctorch.cat([past[0], x + 1])])
    past = [ctorch.zeros(0)]
    with pytest.warns(RecompileWarning, match="shapes of its arguments") as caught:
        for _ in range(100):
            past = extend(past, ctorch.ones(1))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert past[0].tolist() == [2] * 100 and not compiles(extend) and len(recorded) == 2
    assert "ran eagerly" in ctorch.describe(extend)
    for turn in range(10):
        for size in range(200, 206):
            assert len(extend([ctorch.zeros(size)], ctorch.ones(1))[0]) == size + 1
            assert turn < 9 or is_planned(extend)


def test_many_shapes_of_small_ops_are_not_worth_plans_but_a_frequent_one_is(recorded):
    function, sizes = deferred(lambda x: (x * 2).sum(), dynamic=True), random.Random(0)
    inputs = [ctorch.ones(size) for size in range(1, 51)]
    for _ in range(1000):
        function(sizes.choice(inputs))
    assert compiles(function) < 3 and len(recorded) < 100
    for _ in range(7):
        function(sizes.choice(inputs))
        function(ctorch.ones(77))
    assert is_planned(function)


def test_many_shapes_of_large_ops_get_plans_once_that_repays():
    function = deferred(lambda x: x * 2, dynamic=True)
    inputs = [ctorch.empty((1 << 20) + size, device="meta") for size in range(20)]
    for turn in range(6):
        for x in inputs:
            function(x)
        assert turn > 2 or compiles(function) <= 1
    assert compiles(function) == len(inputs)


def test_a_cache_that_the_first_call_makes_is_recorded_only_once(recorded):
    cache = []

    @deferred
    def extend(x):
        cache[:] = [ctorch.cat([*cache, x + 1]) if cache else x + 1]
        return functools.reduce(ctorch.add, [cache[0]] * 50)

    for _ in range(9):
        total = extend(ctorch.ones(1))
    assert total.tolist() == [100] * 9 and len(recorded) < 70


def test_a_library_that_the_function_names_is_never_looked_at():
    looks = []

    class Library(ModuleType):
        def __getattribute__(self, name):
            looks.append(name)
            return super().__getattribute__(name)

    plots = Library("plots")

    def step(x, debug=False):
        if debug:
            plots.plot(x.numpy())
        return x * 2

    for wrap in (deferred, static):
        function = wrap(step)
        assert [function(ctorch.ones(())).item() for _ in range(5)] == [2] * 5
    assert not looks


def test_a_cache_that_grows_out_of_sight_is_seldom_recorded(recorded):
    cache = [ctorch.zeros(0)]
    extend = deferred(lambda x: cache.append(ctorch.cat([cache.pop(), x])))
    with pytest.warns(RecompileWarning, match="tensors that it uses keep changing"):
        for _ in range(500):
            extend(ctorch.ones(1))
    assert len(cache[0]) == 500 and not compiles(extend) and len(recorded) < 30
    for _ in range(140):
        cache[0] = ctorch.zeros(3)
        extend(ctorch.ones(1))
    assert is_planned(extend)


def test_what_comes_before_a_mask_keeps_its_plan(recorded):
    function = deferred(lambda x: (y := (x * 2).tanh())[y > 0].mean() * 3)
    for x in ctorch.randn(60, 4000):
        assert_close(function(x), (x * 2).tanh()[x > 0].mean() * 3)
    assert "one by one" not in ctorch.describe(function).split("graph break")[0]
    assert compiles(function) < 4


@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.float64, ctorch.int64])
def test_changing_numbers_become_inputs(dtype, each_cpu_plugin):
    def function(x, n):
        return ctorch.where(x > n, x * n + 3, n).clamp(max=n + 9) + x.new_full((3,), n)

    compiled, x = ctorch.compile(function), ctorch.tensor([1, 5, 9], dtype=dtype)
    for n in (2, 2, 3, 4, -5, 6):
        assert_close(compiled(x, n), function(x, n))
    assert is_planned(compiled) and compiles(compiled) == 2


def test_numbers_that_only_compare_equal_are_told_apart():
    function = deferred(lambda x, n: (1 / (x * n), 1 / x.new_full((), n)), dynamic=True)
    for x in (ctorch.ones(()), ctorch.ones((), dtype=ctorch.float16)):
        for n in (0.0, 0.0, -0.0, 0.0, 2, 2, float("nan"), 4.0):
            assert_close(function(x, n), function.__wrapped__(x, n), equal_nan=True)


def test_memory_stays_flat_over_many_shapes():
    layer, sizes = nn.Linear(2, 2), random.Random(0)
    function = deferred(lambda x: layer(x).relu().sum(), dynamic=True)

    def run(calls):
        for _ in range(calls):
            function(ctorch.ones(sizes.randrange(1, 1001), 2))
        gc.collect()
        return sys.getallocatedblocks()

    with ctorch.no_grad():
        first, second = run(3000), run(6000)
    assert second - first < 6000 and compiles(function) < 20


def test_a_loop_over_batches_does_not_keep_them_all():
    alive, most = weakref.WeakValueDictionary(), 0

    @deferred
    def total():
        nonlocal most
        result = 0
        for turn in range(24):
            batch = ctorch.tensor(np.ones(1 << 20, np.float32))
            alive[turn], most = batch._handle, max(most, len(alive))
            result = result + batch[:2].sum()
        return result

    assert total() == 48 and most < 12


def test_a_schedule_of_momentum_costs_only_the_update_its_plan():
    layer = nn.Linear(2, 2)
    optimizer = ctorch.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9)
    schedule = ctorch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)

    @deferred
    def step(x):
        optimizer.zero_grad()
        layer(x).sum().backward()
        optimizer.step()
        schedule.step()

    for _ in range(12):
        step(ctorch.ones(2))
    assert is_planned(step) and "settings of sgd_step_ keep changing" in breaks(step)[0]


def test_a_plan_compiler_that_fails_costs_only_speed():
    def compile_plan(plan):
        raise ValueError("no room")

    with registered(toy_plugin(compile_plan=compile_plan)):
        function, x = ctorch.compile(lambda x: x.add_(1)), ctorch.zeros(1, device="toy")
        with pytest.warns(RecompileWarning, match="no room"):
            assert [function(x).item() for _ in range(4)] == [1, 2, 3, 4]
