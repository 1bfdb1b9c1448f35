"""Hooks on nodes and on saved tensors, and anomaly detection."""

import pytest
import torch

import ctorch
from ctorch.autograd import detect_anomaly, is_anomaly_enabled, set_detect_anomaly


def node_hooks(T):
    x, bias, seen = T.ones(2, 2, requires_grad=True), T.ones(2, requires_grad=True), []
    y = x.exp() + bias
    y.grad_fn.register_prehook(lambda outputs: (outputs[0] * 2,))
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0], inputs[1] + 1))
    y.grad_fn.register_hook(lambda inputs, outputs: (None, None)).remove()
    leaf = y.grad_fn.next_functions[1][0]
    leaf.register_hook(lambda inputs, outputs: seen.extend(leaf.variable.grad.tolist()))
    y[0].sum().backward()
    return seen + x.grad.flatten().tolist()


def packed_copies(T):
    x = T.ones(2, requires_grad=True)
    scale = T.full((2,), 3.0)
    with T.autograd.graph.saved_tensors_hooks(lambda t: t.tolist(), T.tensor):
        y = (x * scale).sin()
    scale += 1
    T.autograd.grad(y.sum(), x, create_graph=True)[0].sum().backward()
    return x.grad.tolist()


def on_the_host(T):
    x = T.ones(2, requires_grad=True)
    with T.autograd.graph.save_on_cpu():
        y = (x * 2).sin_().relu_()
    y.sum().backward()
    return x.grad.tolist()


def several_gradients(T):
    a, b, seen = T.ones(1, requires_grad=True), T.ones(1, requires_grad=True), []
    register = T.autograd.graph.register_multi_grad_hook
    handle = register(
        (a, b), lambda grads: seen.extend(-1 if g is None else g.item() for g in grads)
    )
    register((a, b), lambda grad: seen.append(0), mode="any")
    (a * b * 2).backward()
    (a * 3).backward()
    handle.remove()
    (a * 4).backward()
    return sorted(seen)


@pytest.mark.parametrize("program", [node_hooks, packed_copies, on_the_host, several_gradients])
def test_hooks_act_as_pytorchs(program):
    assert program(ctorch) == pytest.approx(program(torch))


def test_a_write_to_a_tensor_that_was_packed_as_it_is_raises():
    x = ctorch.ones(2, requires_grad=True)
    with ctorch.autograd.graph.save_on_cpu():
        y = x.exp()
    with pytest.raises(RuntimeError, match="inplace"):
        y.add_(1).sum().backward()


class Root(ctorch.nn.Module):
    def forward(self, x):
        return x.sqrt() * 0


def test_a_nan_gradient_names_its_op_module_and_line():
    model = ctorch.nn.Sequential(ctorch.nn.Identity(), Root())
    with pytest.raises(RuntimeError) as caught, detect_anomaly():
        model(ctorch.zeros(2, requires_grad=True)).sum().backward()
    for part in ("'SqrtBackward0' returned nan", "module '1' (Root)", "return x.sqrt() * 0"):
        assert part in str(caught.value)
    assert not is_anomaly_enabled()


@pytest.mark.parametrize("power", [1, 2])
def test_a_nan_result_names_the_first_op(power):
    x = ctorch.full((2,), -1.0, requires_grad=True)
    with pytest.raises(RuntimeError, match="behind 'LogBackward0'"), set_detect_anomaly(True):
        y = (x * 2).log()[:1]
        (y if power == 1 else y * y).sum().backward()


def test_a_nan_that_came_with_the_data_names_that_input():
    data, layer = ctorch.tensor([[0, ctorch.nan]]), ctorch.nn.Linear(2, 3)
    with pytest.raises(RuntimeError, match=r"input 0, of shape \[1, 2\], had"), detect_anomaly():
        layer(data).sum().backward()
    with pytest.raises(RuntimeError, match="first nan") as caught, detect_anomaly():
        (layer.bias * 0 - 1).log_().sum().backward()
    assert "already" not in str(caught.value)


def test_a_nan_gradient_names_the_infinity_behind_it():
    x = ctorch.zeros(2, 2, requires_grad=True)
    with pytest.raises(RuntimeError, match="since 'SqrtBackward0', called at"), detect_anomaly():
        (x * x)[0].max(0).values.sqrt().backward()


def test_a_nan_that_is_masked_out_is_no_anomaly():
    x = ctorch.tensor([-1.0, 1.0], requires_grad=True)
    with detect_anomaly():
        x.log().where(x > 0, 0).sum().backward()
    assert x.grad.tolist() == [0, 1]


@pytest.mark.parametrize("draw", ["bernoulli", "normal", "poisson"])
def test_a_draw_gives_its_parameter_a_zero_gradient(draw):
    x = ctorch.full((2,), 0.5, requires_grad=True)
    getattr(ctorch, draw)(x).sum().backward()
    assert x.grad.tolist() == [0, 0]


def test_an_infinite_maximum_gets_its_gradient():
    source = ctorch.tensor([float("inf"), 1, 2], requires_grad=True)
    ctorch.zeros(2).scatter_reduce(0, ctorch.tensor([0, 0, 1]), source, "amax").sum().backward()
    assert source.grad.tolist() == [1, 0, 1]


def test_an_anomaly_names_a_module_however_its_forward_is_written():
    class Root(ctorch.nn.Module):
        forward = staticmethod(lambda x: x.sqrt() * 0)

    with pytest.raises(RuntimeError, match=r"module '0' \(Root\)"), detect_anomaly():
        ctorch.nn.Sequential(Root())(ctorch.zeros(2, requires_grad=True)).sum().backward()
