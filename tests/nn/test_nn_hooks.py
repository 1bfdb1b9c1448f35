"""Module hooks. Each scenario runs under both frameworks."""

import copy

import pytest
import torch

import ctorch

pytestmark = [
    pytest.mark.parametrize("T", [ctorch, torch], ids=lambda T: T.__name__),
    pytest.mark.filterwarnings("ignore:Full backward hook is firing"),
]


def scaler(T):
    class Scale(T.nn.Module):
        def forward(self, x, by=2.0):
            return x * by

    return Scale()


def test_forward_hooks_change_arguments_and_outputs_in_order(T):
    layer, x = scaler(T), T.ones(())
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_pre_hook(lambda _, args, kwargs: (args, {"by": 5}), with_kwargs=True)
    with layer.register_forward_hook(lambda module, args, output: output + args[0]):
        layer.register_forward_hook(lambda module, args, output: output * 10, prepend=True)
        assert layer(x).item() == 102
    assert layer(x).item() == copy.deepcopy(layer)(x).item() == 100


def test_a_hook_may_remove_itself(T):
    layer, seen = scaler(T), []

    def once(module, args, kwargs, output):
        seen.append(kwargs)
        handle.remove()

    handle = layer.register_forward_hook(once, with_kwargs=True)
    layer(layer(T.ones(1), by=3), by=4)
    assert seen == [{"by": 3}]


def test_always_call_survives_a_failure(T):
    layer, seen = scaler(T), []
    layer.register_forward_hook(lambda *_: seen.append("plain"))
    layer.register_forward_hook(lambda module, args, output: seen.append(output), always_call=True)
    with pytest.raises(TypeError):
        layer(None)
    assert seen == [None]


def test_backward_hooks_see_and_replace_gradients(T):
    layer, x, seen = scaler(T), T.ones(1, requires_grad=True), []

    def after(module, grad_input, grad_output):
        seen.append([each if each is None else each.item() for each in grad_input + grad_output])
        return grad_input[0] + 100, None

    layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 5,))
    layer.register_full_backward_hook(after)
    (layer(x, 3.0) + x).backward()
    assert seen == [[15, None, 5]] and x.grad.item() == 116


def test_backward_hook_with_several_outputs_and_untracked_inputs(T):
    cell, seen = T.nn.LSTMCell(2, 3), []
    cell.register_full_backward_hook(lambda module, *grads: seen.append(grads))
    cell(T.ones(2))[1].sum().backward()
    [(grad_input, (grad_hidden, grad_cell))] = seen
    assert grad_input == (None,) and grad_hidden is None and grad_cell.tolist() == [1, 1, 1]


def test_backward_hook_refuses_in_place_writes_and_wrong_counts(T):
    layer, x = T.nn.ReLU(inplace=True), T.ones(1, requires_grad=True)
    layer.register_full_backward_hook(lambda *_: (None, None))
    with pytest.raises(RuntimeError):
        layer(x * 2)
    layer.inplace = False
    with pytest.raises(RuntimeError):
        layer(x).backward()


def test_global_hooks_run_before_a_modules_own(T):
    every, layer, seen = T.nn.modules.module, scaler(T), []
    layer.register_forward_pre_hook(lambda _, args: args[0] * 10, prepend=True)
    layer.register_forward_hook(lambda _, args, output: output * 10, prepend=True)
    layer.register_full_backward_hook(lambda _, grads, __: (grads[0] * 10,))
    x = T.ones((), requires_grad=True)
    with (
        every.register_module_forward_pre_hook(lambda _, args: args[0] + 1),
        every.register_module_forward_hook(lambda _, a, k, out: out + k["by"], with_kwargs=True),
        every.register_module_full_backward_pre_hook(lambda _, grads: seen.append(grads[0].item())),
        every.register_module_full_backward_hook(lambda _, grads, __: (grads[0] + 1,)),
    ):
        y = layer(x, by=3)
        y.backward()
    assert (y.item(), x.grad.item(), seen) == (630, 3100, [1])
    assert scaler(T)(x).item() == 2


def test_a_global_hook_can_be_called_after_an_error(T):
    seen, register = [], T.nn.modules.module.register_module_forward_hook
    with register(lambda *args: seen.append(args[2]), always_call=True), pytest.raises(TypeError):
        scaler(T)(None)
    assert seen == [None]


def test_global_hooks_see_and_replace_new_members(T):
    every, seen = T.nn.modules.module, []
    with (
        every.register_module_parameter_registration_hook(lambda _, name, __: seen.append(name)),
        every.register_module_buffer_registration_hook(lambda _, name, buffer: buffer + 1),
        every.register_module_module_registration_hook(lambda *_: T.nn.Identity()),
    ):
        layer = T.nn.Linear(1, 1, bias=False)
        layer.register_buffer("count", T.zeros(()))
        layer.count = layer.count * 5
        layer.child = T.nn.ReLU()
    assert (seen, layer.count.item(), type(layer.child)) == (["weight"], 6, T.nn.Identity)
