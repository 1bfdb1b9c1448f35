"""However Python code gets at a number, a compiled function sees it change."""

import argparse
import collections
import contextlib
import contextvars
import dataclasses
import functools
import importlib.util
import logging
import sys
import threading
import types
import typing
import weakref

import numpy as np
import pytest

import ctorch
from ctorch import nn
from ctorch.nn.utils import parametrize
from ctorch.plan import CaptureError, RecompileWarning

compiled = ctorch.compile(backend="eager")
ROUTES = {}


class Knob:
    def __init__(self):
        self.value = 2.0

    def turn(self):
        self.value = 3.0


def route(build):
    """`build(knob)` gives a function of `x` that doubles it, and perhaps what makes it triple."""
    ROUTES[build.__name__] = build


@route
def added_to_an_attribute(knob):
    def function(x):
        total = Knob()
        total.sum = 0
        total.sum += knob.value
        return x * total.sum

    return function


@route
def the_key_of_a_count(knob):
    def function(x):
        counts = collections.Counter()
        counts[knob.value] += 1
        return x * max(counts)

    return function


@route
def a_constructor(knob):
    class Scaled:
        def __init__(self, x):
            self.result = x * knob.value

    return lambda x: Scaled(x).result


@route
def post_init(knob):
    @dataclasses.dataclass
    class Scaled:
        result: object

        def __post_init__(self):
            self.result = self.result * knob.value

    return lambda x: Scaled(x).result


@route
def an_operator(knob):
    class Gain:
        def __mul__(self, x):
            return x * knob.value

    gain = Gain()
    return lambda x: gain * x


@route
def a_context_manager(knob):
    class Gain:
        def __enter__(self):
            return knob.value

        def __exit__(self, *details):
            pass

    gain = Gain()

    def function(x):
        with gain as value:
            return x * value

    return function


@route
def a_generator_as_context(knob):
    @contextlib.contextmanager
    def gain():
        yield knob.value

    def function(x):
        with gain() as value:
            return x * value

    return function


@route
def a_computed_attribute_name(knob):
    class Net(nn.Module):
        def forward(self, x, stage=1):
            return x * getattr(self, f"gain{stage}")

    net = Net()
    net.gain1 = 2.0
    return net, lambda: setattr(net, "gain1", 3.0)


@route
def all_of_a_namespace(knob):
    settings = argparse.Namespace(other=2.0)
    return lambda x: ctorch.mul(x, **vars(settings)), lambda: setattr(settings, "other", 3.0)


@route
def all_of_a_dataclass(knob):
    settings = dataclasses.make_dataclass("Settings", ["other"])(2.0)
    return (
        lambda x: ctorch.mul(x, **dataclasses.asdict(settings)),
        lambda: setattr(settings, "other", 3.0),
    )


@route
def a_tensors_attribute(knob):
    weight = nn.Parameter(ctorch.ones(()))
    weight.gain = 2.0
    return lambda x: x * weight.gain, lambda: setattr(weight, "gain", 3.0)


@route
def a_functions_attribute(knob):
    def function(x):
        return x * function.gain

    function.gain = 2.0
    return function, lambda: setattr(function, "gain", 3.0)


@route
def a_weak_reference(knob):
    reference = weakref.ref(knob)
    return lambda x: x * reference().value


@route
def a_weak_proxy(knob):
    proxy = weakref.proxy(knob)
    return lambda x: x * proxy.value


@route
def a_thread_local(knob):
    local = threading.local()
    local.gain = 2.0
    return lambda x: x * local.gain, lambda: setattr(local, "gain", 3.0)


@route
def a_context_variable(knob):
    variable = contextvars.ContextVar("gain", default=2.0)
    return lambda x: x * variable.get(), lambda: variable.set(3.0)


@route
def a_user_dict(knob):
    table = collections.UserDict(gain=2.0)
    return lambda x: x * table["gain"], lambda: table.update(gain=3.0)


@route
def a_subclass_of_user_dict(knob):
    table = type("Table", (collections.UserDict,), {})(gain=2.0)
    return lambda x: x * table["gain"], lambda: table.update(gain=3.0)


@route
def a_chain_map(knob):
    table = collections.ChainMap({}, {"gain": 2.0})
    return lambda x: x * table["gain"], lambda: table.update(gain=3.0)


@route
def a_mapping_proxy(knob):
    table = types.MappingProxyType(vars(knob))
    return lambda x: x * table["val" + "ue".lower()]


@route
def a_builtin_method(knob):
    table = {"gain": 2.0}
    get = table.get
    return lambda x: x * get("gain"), lambda: table.update(gain=3.0)


@route
def a_method_of_a_list(knob):
    class Layers(list):
        def apply(self, x):
            return x * self.gain

    layers = Layers()
    layers.gain = 2.0
    return lambda x: layers.apply(x), lambda: setattr(layers, "gain", 3.0)


@route
def a_method_of_an_argument(knob):
    class Batch(typing.NamedTuple):
        x: ctorch.Tensor

        def scaled(self):
            return self.x * knob.value

    return lambda batch: batch.scaled(), knob.turn, Batch


@route
def a_property_of_an_argument(knob):
    @dataclasses.dataclass
    class Batch:
        x: ctorch.Tensor

        @property
        def scaled(self):
            return self.x * knob.value

    return lambda batch: batch.scaled, knob.turn, Batch


@route
def a_member_of_a_set(knob):
    gains = {2.0}
    return lambda x: x * max(gains), lambda: (gains.clear(), gains.add(3.0))


@route
def an_object_in_a_set(knob):
    knobs = frozenset({knob})
    return lambda x: x * max(each.value for each in knobs)


@route
def a_key_of_a_dict(knob):
    knobs = {knob: None}
    return lambda x: x * max(each.value for each in knobs)


@route
def an_array(knob):
    gains = np.array([2.0])
    return lambda x: x * float(gains[0]), lambda: gains.fill(3.0)


@route
def a_copied_array(knob):
    gains = np.array(2.0, np.float32)
    return lambda x: x * ctorch.tensor(gains), lambda: gains.fill(3.0)


@route
def a_partial_method(knob):
    class Gain:
        def _apply(self, shift, x):
            return x * knob.value + shift

        apply = functools.partialmethod(_apply, 0)

    gain = Gain()
    return lambda x: gain.apply(x)


@route
def single_dispatch(knob):
    scale = functools.singledispatch(lambda x: x)
    scale.register(ctorch.Tensor, lambda x: x * knob.value)
    return lambda x: scale(x)


@route
def an_override_that_ctorch_calls(knob):
    class Convolution(nn.Conv1d):
        def _conv_forward(self, input, weight, bias):
            return input * knob.value

    return Convolution(1, 1, 1)


@route
def setup_context(knob):
    class Scale(ctorch.autograd.Function):
        @staticmethod
        def forward(x):
            return x.clone()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.gain = knob.value

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.gain

    def function(x):
        x = x.detach().requires_grad_()
        return ctorch.autograd.grad(Scale.apply(x), x)[0]

    return function


@route
def a_lambda_in_a_module(knob):
    class Apply(nn.Module):
        def forward(self, x):
            return self.function(x)

    layer = Apply()
    layer.function = functools.partial(lambda x, knob: x * knob.value, knob=knob)
    return nn.Sequential(layer)


@route
def a_third_partys_decorator(knob):
    class Wrapper:
        def __init__(self, function):
            self._inner = function

        def __call__(self, *args):
            return self._inner(*args)

    return Wrapper(ctorch.no_grad()(functools.lru_cache(0)(lambda x: x * knob.value)))


@route
def an_import_in_the_function(knob):
    sys.modules["settings_of_a_test"] = module = types.ModuleType("settings_of_a_test")
    module.gain = 2.0

    def function(x):
        from settings_of_a_test import gain

        return x * gain

    return function, lambda: setattr(module, "gain", 3.0)


@route
def a_redefined_function(knob):
    def scale(x):
        return x * 2

    return lambda x: scale(x), lambda: setattr(scale, "__code__", (lambda x: x * 3).__code__)


@pytest.mark.parametrize("name", ROUTES)
def test_a_change_is_seen(name):
    knob = Knob()
    built = ROUTES[name](knob)
    built = built if isinstance(built, tuple) else (built,)
    function, change, pack = built + (None, knob.turn, lambda x: x)[len(built) :]
    function, x = compiled(function), pack(ctorch.ones(()))
    assert [function(x).item() for _ in range(12)] == [2] * 12  # no warning, so it has settled
    change()
    assert function(x).item() == 3


def test_a_users_module_may_have_a_standard_name(tmp_path):
    (tmp_path / "statistics.py").write_text("GAIN = 2\ndef scale(x):\n    return x * GAIN\n")
    spec = importlib.util.spec_from_file_location("statistics", tmp_path / "statistics.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    function = compiled(lambda x: module.scale(x))
    assert function(ctorch.ones(())) == 2
    module.GAIN = 3
    assert function(ctorch.ones(())) == 3


def test_counters_and_logs_go_on_without_new_plans():
    class Trainer:
        calls = 0

        def __init__(self):
            self.steps, self.counts, self.seen = 0, collections.Counter(), set()
            self.log, self.recent = [], collections.deque(maxlen=2)

        @compiled
        def step(self, x):
            self.steps += 2
            self.calls += 1
            self.counts["batches"] += 1
            self.log.append("step")
            self.seen.add("step")
            self.recent.append(x + 1)

    trainer = Trainer()
    for value in range(12):
        trainer.step(ctorch.tensor(value))
    assert (trainer.steps, trainer.calls, trainer.counts) == (24, 12, {"batches": 12})
    assert trainer.log == ["step"] * 12 and [each.item() for each in trainer.recent] == [11, 12]
    trainer.steps = 0.5
    assert [trainer.step(ctorch.ones(1)) or trainer.steps for _ in range(2)] == [2.5, 4.5]
    trainer.steps, trainer.log = 100, []
    trainer.seen.clear(), trainer.counts.clear(), trainer.recent.clear()
    trainer.step(ctorch.tensor(0))
    assert (trainer.steps, trainer.log, trainer.seen) == (102, ["step"], {"step"})
    assert trainer.counts == {"batches": 1} and [each.item() for each in trainer.recent] == [1]


def test_a_global_is_not_taken_for_an_attribute_of_its_name():
    script = {"compiled": compiled, "ctorch": ctorch, "__name__": "__main__"}
    exec(
        "function = compiled(lambda x: x * x.ndim)\n"
        "for ndim in range(12): result = function(ctorch.ones(1, 1))",
        script,
    )
    assert script["result"] == 2


def test_what_another_thread_changes_during_a_capture_is_not_repeated():
    script = {"threading": threading, "progress": 0}
    exec("def function(x):\n    worker.start(), worker.join()\n    return x + 1", script)
    script["worker"] = threading.Thread(target=script.update, kwargs={"progress": 1})
    function = compiled(script["function"])
    function(ctorch.ones(1))
    script["progress"] = 2
    function(ctorch.ones(1))
    assert script["progress"] == 2


@pytest.mark.parametrize("source", ["loop", "new generator", "array"])
def test_what_advances_by_itself_is_never_frozen(source):
    numbers, count = iter(range(99)), np.zeros(1)
    draw = {
        "loop": lambda: sum(number for number, _ in zip(numbers, "x", strict=False)),
        "new generator": lambda: np.random.default_rng().random(),
        "array": lambda: np.add(count, 1, out=count)[0],
    }[source]
    shifted = compiled(lambda x: x + draw())
    with pytest.warns(RecompileWarning):
        assert len({shifted(ctorch.zeros(())).item() for _ in range(14)}) == 14


def test_a_read_that_the_function_catches_is_still_an_error():
    def function(x):
        try:
            return x * x.item()
        except RuntimeError:
            return x

    with pytest.raises(CaptureError, match=r"x\.item"):
        compiled(function)(ctorch.ones(()))


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_gradient_hook_that_comes_later_is_watched(is_argument):
    knob, weight = Knob(), ctorch.ones((), requires_grad=True)
    slope = compiled(lambda x: ctorch.autograd.grad(x * 1, x)[0])
    function = slope if is_argument else compiled(lambda _: slope(weight))
    assert function(weight) == 1
    weight.register_hook(lambda grad: grad * knob.value)
    assert function(weight) == 2
    knob.turn()
    assert function(weight) == 3


def test_a_cached_parametrization_is_not_kept():
    layer = nn.Linear(1, 1, bias=False)
    parametrize.register_parametrization(layer, "weight", nn.ReLU())
    function = compiled(layer)
    for value in (1.0, 2.0, 3.0):
        with ctorch.no_grad(), parametrize.cached():
            layer.parametrizations.weight.original.fill_(value)
            assert [function(ctorch.ones(1)).item() for _ in range(3)] == [value] * 3


def test_a_loaders_length_needs_no_new_plan_and_its_batches_are_not_frozen():
    loader = ctorch.utils.data.DataLoader(range(16))
    share, first = compiled(lambda x: x / len(loader)), compiled(lambda: next(iter(loader)) + 1)
    assert sum(share(batch) for batch in loader) == 7.5
    with pytest.raises(CaptureError):
        first()


def test_two_logs_are_told_from_one():
    state = types.SimpleNamespace(first=[], last=0)
    state.second = state.first

    @compiled
    def function():
        state.first.append(1), state.second.append(2)

    function()
    assert state.first == [1, 2]
    state.first, state.second = [], []
    function()
    assert (state.first, state.second) == ([1], [2])


def test_logging_needs_no_new_plan(caplog):
    logger = logging.getLogger("training")
    function = compiled(lambda x: logger.warning("shape %s", x.shape) or x + 1)
    assert [function(ctorch.ones(())).item() for _ in range(12)] == [2] * 12


def test_a_stored_list_keeps_its_identity():
    state = types.SimpleNamespace(old=[ctorch.zeros(())], new=[ctorch.ones(())])
    first = state.old

    @compiled
    def swap():
        state.old, state.new = state.new, state.old
        return state.old

    for _ in range(4):
        result = swap()
    assert result is state.old is first
