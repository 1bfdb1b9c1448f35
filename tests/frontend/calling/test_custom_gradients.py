import weakref

import numpy as np
import pytest
from support import collector_off

import ctorch
from ctorch import nn
from ctorch.autograd import Function, GradcheckError, gradcheck, gradgradcheck
from ctorch.autograd.function import once_differentiable
from ctorch.utils.checkpoint import checkpoint


def doubles(*shape):
    return ctorch.randn(*shape, dtype=ctorch.float64, requires_grad=True)


class ScaledExp(Function):
    @staticmethod
    def forward(ctx, x, scale=2.0):
        ctx.scale = scale
        result = (x * scale).exp()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] * ctx.scale, None


class Polar(Function):
    @staticmethod
    def forward(radius, angle):
        return radius * angle.cos(), "polar", radius * angle.sin(), radius > 0

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[1], output[0], output[2])

    @staticmethod
    def backward(ctx, grad_x, _, grad_y, __):
        angle, x, y = ctx.saved_tensors
        return grad_x * angle.cos() + grad_y * angle.sin(), grad_y * x - grad_x * y


def test_functions_have_first_and_second_derivatives():
    for function, inputs in [
        (lambda x: ScaledExp.apply(x, scale=0.5), [doubles(3)]),
        (lambda r, a: Polar.apply(r, a)[::2], [doubles(3), doubles(3)]),
        (lambda r, a: Polar.apply(r, a)[2], [doubles(1), doubles(3)]),
    ]:
        assert gradcheck(function, inputs)
        assert gradgradcheck(function, inputs)
    assert ScaledExp.apply(doubles(1)).grad_fn.name() == "ScaledExpBackward"
    assert not Polar.apply(doubles(1), doubles(1))[3].requires_grad


def test_gradcheck_catches_a_wrong_gradient_and_leaves_its_input_alone():
    def square(x):
        return ctorch.custom_vjp([x], lambda ctx, x: x * x, lambda ctx, grad: grad)

    x = doubles(2, 2).t()
    before = x.tolist()
    with pytest.raises(GradcheckError, match="output 0 with respect to input 0"):
        gradcheck(square, x)
    assert not gradcheck(square, x, raise_exception=False)
    assert not gradcheck(lambda x: x.detach() * 2, x, raise_exception=False)
    assert x.tolist() == before


def test_custom_vjp_context():
    def forward(ctx, a, b):
        assert (ctx.needs_input_grad, ctx.input_count) == ((True, False), 2)
        assert not ctorch.is_grad_enabled()
        ctx.save_for_backward(b)
        return a * b

    a, b = doubles(2), doubles(2).detach()
    product = ctorch.custom_vjp([a, b], forward, lambda ctx, g: (g * ctx.saved_tensors[0], None))
    product.sum().backward(retain_graph=True)
    assert a.grad.tolist() == b.tolist()
    b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        product.sum().backward()


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, grad: (grad, grad), "2 gradients for 1 inputs"),
        (lambda ctx, grad: grad.expand(3, 2), r"shape \[3, 2\]"),
        (lambda ctx, grad: grad.float(), "float32 on cpu"),
    ],
)
def test_custom_vjp_checks_the_gradients(backward, message):
    with pytest.raises(RuntimeError, match=message):
        ctorch.custom_vjp([doubles(2)], lambda ctx, x: x * 1, backward).sum().backward()


def test_returning_the_input_gives_a_guarded_alias():
    hidden = doubles(2) * 1
    reversed_ = ctorch.custom_vjp(hidden, lambda ctx, x: x, lambda ctx, grad: -grad)
    assert reversed_.data_ptr() == hidden.data_ptr()
    assert ctorch.grad(reversed_[0] * 3 + hidden.sum(), hidden)[0].tolist() == [-2, 1]
    with pytest.raises(RuntimeError, match="alias of its input"):
        reversed_.mul_(2)


def test_dirty_inputs_join_the_graph():
    def triple_(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(3)

    x = doubles(3)
    hidden = x * 1
    assert ctorch.custom_vjp(hidden, triple_, lambda ctx, grad: grad * 3) is hidden
    ctorch.custom_vjp(hidden[1:], triple_, lambda ctx, grad: grad * 3)
    assert ctorch.grad(hidden.sum(), x)[0].tolist() == [3, 9, 9]


def test_a_gradient_that_the_function_keeps_is_not_taken_over():
    kept, x = ctorch.ones(2, dtype=ctorch.float64), doubles(2)
    for _ in range(2):
        ctorch.custom_vjp(x, lambda ctx, x: x.sum(), lambda ctx, grad: kept).backward()
    assert (x.grad.tolist(), kept.tolist()) == ([2, 2], [1, 1])


def test_once_differentiable_refuses_a_second_derivative():
    class Guarded(ScaledExp):
        backward = staticmethod(once_differentiable(ScaledExp.backward))

    x = doubles(1)
    (slope,) = ctorch.autograd.grad(Guarded.apply(x), x, create_graph=True)
    assert slope.item() == pytest.approx(2 * np.exp(2 * x.item()))
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


@pytest.mark.parametrize("wrap", [ScaledExp.apply, lambda x: checkpoint(ctorch.exp, x)])
def test_a_dropped_graph_is_freed_without_the_collector(wrap):
    array = np.ones(2)
    alive = weakref.ref(array)
    with collector_off():
        result = wrap(doubles(2) * ctorch.from_numpy(array))
        del array, result
        assert alive() is None


@pytest.mark.parametrize("lowered", [False, True])
def test_checkpoint_replays_randomness_and_autocast(each_cpu_plugin, lowered):
    block = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(4, 4))
    x = ctorch.randn(3, 4)

    def outcome(run):
        ctorch.manual_seed(1)
        with ctorch.autocast("cpu", enabled=lowered):
            loss = run(lambda x: block(run(block, x)), x).float().pow(2).sum()
        grads = ctorch.grad(loss, block.parameters())
        return loss.item(), [each.tolist() for each in grads], ctorch.rand(2).tolist()

    assert outcome(checkpoint) == outcome(lambda function, x: function(x))


def test_checkpoint_drops_activations_and_recomputes_once():
    activations = []

    def region(x, *, scale):
        hidden = (x * scale).sin()
        activations.append(weakref.ref(hidden._handle))
        return {"out": (hidden * hidden).sum()}

    x = doubles(3)
    loss = checkpoint(region, x, scale=2, use_reentrant=False)["out"]
    assert activations[0]() is None
    loss.backward()
    assert [each() for each in activations] == [None, None]
    assert gradgradcheck(lambda x: checkpoint(region, x, scale=2)["out"], x)


def test_checkpoint_refuses_to_recompute_from_changed_state():
    hidden = doubles(2) + 1
    loss = checkpoint(lambda x: (x + 1).sin(), hidden).sum()
    hidden.zero_()
    with pytest.raises(RuntimeError, match="an argument has been modified"):
        loss.backward()
    functions = iter([ctorch.sin, lambda x: x.sin().sin()])
    with pytest.raises(RuntimeError, match="different ops"):
        checkpoint(lambda x: next(functions)(x), doubles(1)).backward()
