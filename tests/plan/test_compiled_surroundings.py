"""What other code does to a compiled module, or to the surroundings of a replayed function."""

import inspect
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from compiling import assert_like_eager, static

import ctorch
from ctorch import nn


class Scale(nn.Module):
    def forward(self, x, bias=0):
        return x * getattr(self, "factor", 1) + bias


def test_a_compiled_forward_has_the_modules_signature():
    assert list(inspect.signature(ctorch.compile(Scale()).forward).parameters) == ["x", "bias"]


def test_a_compiled_forward_can_be_wrapped_and_put_back():
    model, x = ctorch.compile(Scale()), ctorch.ones(1)
    old = model.forward
    model.forward = lambda x: old(x) * 2
    assert model(x).item() == 2
    del model.forward
    assert model(x).item() == 1


def test_apply_reaches_the_module_inside_a_compiled_one():
    layer, seen = nn.Linear(1, 1), []
    nn.Sequential(ctorch.compile(layer)).apply(seen.append)
    assert seen[0] is layer


@pytest.mark.parametrize("name", ["eval", "train", "to", "double", "cpu", "requires_grad_"])
def test_a_compiled_module_runs_overridden_methods_and_stays_compiled(name):
    calls = []
    model = ctorch.compile(type("Own", (Scale,), {name: lambda self: calls.append(name)})())
    assert getattr(model, name)() is model
    assert calls == [name]


def test_a_replay_notices_the_first_buffer_and_the_first_layer():
    scale, layers, x = Scale(), nn.Sequential(), ctorch.ones(1)
    function = ctorch.compile(lambda x: layers(scale(x)), static=True)
    assert function(x).item() == 1
    scale.register_buffer("factor", ctorch.tensor(-2.0))
    assert function(x).item() == -2
    layers.append(nn.ReLU())
    assert function(x).item() == 0


@pytest.mark.parametrize("option", ["betas", "params"])
def test_a_replay_notices_a_change_to_a_list_in_a_group(option):
    def trained(compile):
        first, second = weights = [ctorch.ones(2, requires_grad=True) for _ in range(2)]
        optimizer = ctorch.optim.Adam([{"params": [first], "betas": [0.9, 0.99]}], lr=0.1)

        @compile
        def step(x):
            first.grad = second.grad = None
            ((first + second) * x).sum().backward()
            optimizer.step()

        for count in range(6):
            if count == 4:
                optimizer.param_groups[0][option][0] = 0.1 if option == "betas" else second
            step(ctorch.full((2,), count + 1.0))
        return weights

    replayed = trained(ctorch.compile(static=True))
    ctorch.testing.assert_close(replayed, trained(lambda step: step))


def test_a_replay_tells_numpys_zeros_apart():
    function = ctorch.compile(lambda x, factor: 1 / (x * factor), static=True)
    results = [function(ctorch.ones(1), np.float32(zero)).item() for zero in (0.0, -0.0)]
    assert results == [np.inf, -np.inf]


@pytest.mark.parametrize("watch", [ctorch.Tensor.retain_grad, lambda x: x.register_hook(abs)])
def test_a_replay_refuses_to_pass_by_the_hook_of_a_result(watch):
    function = ctorch.compile(lambda x: (hidden := x * 2, hidden.sum()), static=True)
    x = ctorch.ones(1, requires_grad=True)
    hidden, loss = function(x)
    watch(hidden)
    with pytest.raises(ctorch.plan.CaptureError, match="would miss the gradient"):
        loss.backward()
    hidden, loss = function(x)
    watch(hidden)
    hidden.sum().backward()
    function(x)[1].backward()
    assert x.grad.item() == 4


def test_a_replay_refuses_a_gradient_for_a_result_that_feeds_another():
    function = static(lambda x: (hidden := x * 2, hidden.sum()))
    hidden, loss = function(ctorch.ones(1, requires_grad=True))
    with pytest.raises(ctorch.plan.CaptureError, match="would miss the gradient"):
        ctorch.autograd.grad(loss + hidden.sum(), hidden)
    with pytest.raises(ctorch.plan.CaptureError, match="would miss the gradient"):
        loss.backward(inputs=[hidden])
    assert ctorch.autograd.grad((hidden * 3).sum(), hidden)[0].item() == 3


@pytest.mark.parametrize("holder", [SimpleNamespace, nn.Module])
@pytest.mark.parametrize("swaps", [False, True])
def test_a_static_function_may_swap_two_buffers(holder, swaps):
    runs = []

    def script(wrap):
        state = holder()
        for name in ("front", "back"):
            getattr(state, "register_buffer", partial(setattr, state))(name, ctorch.randn(2))

        @wrap
        def function(x):
            runs.append(wrap)
            state.front.add_(x)
            if swaps:
                state.front, state.back = state.back, state.front
            return state.front - state.back

        return [function(ctorch.ones(2)) for _ in range(5)]

    assert_like_eager(script, static)
    assert swaps or runs.count(static) <= 2


def test_hooks_for_saved_tensors_see_a_static_function():
    function, x, seen = static(ctorch.sin), ctorch.ones(1, requires_grad=True), []
    function(x)
    with ctorch.autograd.graph.saved_tensors_hooks(lambda x: seen.append(0) or x * 0, lambda x: x):
        function(x).backward()
    assert len(seen) == 1 and x.grad.item() == 1


def test_a_compiled_container_has_its_members():
    layers = ctorch.compile(nn.ModuleDict({"scale": Scale()}))
    assert "scale" in layers and "shift" not in layers and list(layers) == ["scale"]
