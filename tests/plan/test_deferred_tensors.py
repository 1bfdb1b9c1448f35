"""Memory, views and gradients behave as they do eagerly, with and without `static`."""

import copy
import ctypes
import weakref

import numpy as np
import pytest
from compiling import assert_like_eager, deferred, is_planned, static
from support import collector_off

import ctorch
from ctorch import nn
from ctorch.frontend.autograd import engine
from ctorch.testing import assert_close

both = pytest.mark.parametrize("wrap", [deferred, static], ids=["default", "static"])


@both
def test_results_share_memory_exactly_where_eager_ones_do(wrap):
    @wrap
    def function(x):
        y = x + 1
        return x, x[1:], x.detach(), y, y[:1], y.clone(), x + 1, ctorch.tensor([5.0])

    for _ in range(3):
        x = ctorch.zeros(2)
        same, part, alias, y, head, twin, again, constant = function(x)
        for each in (part, alias, head, constant):
            each += 10
        assert same is x and x.tolist() == [10, 20] and y.tolist() == [11, 1]
        assert twin.tolist() == again.tolist() == [1, 1] and constant.item() == 15


@both
def test_arguments_are_written_in_place_and_their_versions_move(wrap):
    @wrap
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


@pytest.mark.parametrize("device", ["cpu", "toy"])
def test_an_argument_that_begins_to_overlap_a_buffer(device, toy):
    def script(wrap):
        store, apart = ctorch.arange(6.0, device=device), ctorch.ones(3, device=device)
        step = wrap(lambda x: store.mul_(2)[:3] + x)
        return [step(x).cpu() for x in (apart, apart, store.data[2:5], store[:3], apart)]

    assert_like_eager(script)


def test_tensors_change_identity_and_memory_in_every_way():
    def script(wrap):
        weight = nn.Parameter(ctorch.ones(2, 2))

        @wrap
        def function(x):
            weight.data = weight.data * 2
            y = (x + 1).unsqueeze_(0)
            made, bits, windows = nn.Parameter(y * 3), y.view(ctorch.int32), y.unfold(1, 1, 1)
            y += 1
            copied, strided = copy.deepcopy(y * 5), (y * 7).as_strided((1,), (1,), 1)
            return y, made, bits, windows, copied, strided, x.new_empty(0).set_(y)

        seen = [function(ctorch.full((2,), float(n))) for n in range(3)]
        seen[-1][0].zero_()
        return seen, weight

    assert_like_eager(script)


@both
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
def test_gradients_follow_writes_to_views_that_were_returned(wrap, function, written):
    def script(wrap):
        compiled, leaves = wrap(function), [ctorch.ones(4, 2, requires_grad=True) for _ in "ab"]
        for leaf in leaves:
            results = compiled((leaf + 1)[1:])
            results[written].mul_(3)
            results[1 - written].sum().backward()
        return [leaf.grad for leaf in leaves]

    assert_like_eager(script, wrap)


@pytest.mark.parametrize(
    "first", [lambda x: x.mul_(8), nn.Dropout(0.5, True), nn.SiLU(True), nn.LeakyReLU(0.2, True)]
)
def test_an_in_place_op_on_an_argument_in_a_graph(first):
    def script(wrap):
        stem, head = nn.Linear(4, 4), nn.Linear(4, 4)
        compiled = wrap(lambda x: head(first(x)))
        for _ in range(3):
            compiled(stem(ctorch.randn(8, 4))).sum().backward()
        return stem.bias.grad, head.weight.grad

    assert_like_eager(script)


@both
def test_gradients_flow_through_several_calls_and_outer_graphs(wrap):
    def script(wrap):
        layer = nn.Linear(3, 3)
        module, x = wrap(layer), ctorch.ones(2, 3, requires_grad=True)
        for _ in range(3):
            loss = module(module(x * layer.bias).tanh()).square().sum()
            loss.backward(retain_graph=True)
            loss.backward()
        return x.grad, layer.weight.grad, layer.bias.grad

    assert_like_eager(script, wrap)


@both
def test_an_unused_result_sends_no_gradient(wrap):
    a, b = (ctorch.zeros(2, requires_grad=True) for _ in range(2))
    function = wrap(lambda: (a * 2, a.log() * b))
    for _ in range(3):
        function()[0].sum().backward()
    assert a.grad.tolist() == [6, 6] and b.grad is None


@both
def test_a_saved_tensor_that_was_overwritten_is_an_error(wrap):
    function = wrap(ctorch.exp)
    for _ in range(2):
        result = function(ctorch.ones(2, requires_grad=True))
        result += 1
        with pytest.raises(RuntimeError, match="inplace"):
            result.sum().backward()


@both
def test_second_derivatives_inside(wrap):
    @wrap
    def curvature(x):
        x.requires_grad_()
        (slope,) = ctorch.autograd.grad(x.pow(3).sum(), x, create_graph=True)
        slope.sum().backward()

    for value in (1.0, 2.0, 3.0):
        curvature(x := ctorch.full((2,), value))
        assert x.requires_grad and x.grad.tolist() == [6 * value] * 2


@both
@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("leaf_of", [lambda x: x * 0, ctorch.Tensor.detach])
def test_a_leaf_made_inside_gets_its_gradient(wrap, backward_inside, leaf_of):
    @wrap
    def attack(x):
        nudge = nn.Parameter(leaf_of(x))
        loss = (x * nudge).sum()
        return nudge, loss.backward() if backward_inside else loss

    for value in (1.0, 2.0, 3.0):
        nudge, loss = attack(ctorch.full((2,), value))
        if not backward_inside:
            loss.backward()
        assert nudge.grad.tolist() == [value] * 2 and type(nudge) is nn.Parameter
    assert is_planned(attack)


def test_a_backward_pass_is_walked_again_only_if_its_graph_differs(monkeypatch):
    walks, walk = [], engine.BackwardPass._walk
    monkeypatch.setattr(engine.BackwardPass, "_walk", lambda *call: walks.append(0) or walk(*call))

    def script(wrap):
        a, b = (ctorch.randn(2, 2, requires_grad=True) for _ in range(2))
        batch, seen = np.ones((2, 2), np.float32), []

        @wrap
        def step(scale, cut, overwrites):
            hidden = (a.T @ ctorch.from_numpy(batch) * scale).exp()
            loss = (hidden * (b.detach() if cut else b))[1].sum()
            batch[0] += 1
            if overwrites:
                hidden.detach().zero_()
            loss.backward()

        for scale, cut, cleared in [(0.1, 0, 1), (0.2, 0, 1), (0.2, 1, 1), (0.2, 0, 0)] * 4:
            if cleared:
                a.grad = b.grad = None
            step(scale, cut, False)
            seen += [0 if x.grad is None else x.grad.clone() for x in (a, b)]
        with pytest.raises(RuntimeError, match="inplace"):
            step(0.1, 0, True)
        return seen

    assert_like_eager(script, deferred(dynamic=True))
    assert len(walks) < 17 + 10


def test_a_modules_later_backward_pass_gets_a_plan():
    model = deferred(nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)))
    for _ in range(3):
        model.zero_grad()
        model(ctorch.randn(4, 2)).square().sum().backward()
    assert is_planned(model) and "backward plan of" in ctorch.describe(model)


class Scaling(ctorch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x * 2)
        return x.square()

    @staticmethod
    def backward(context, grad):
        return grad * context.saved_tensors[0] * grad.sum().item()


def test_hooks_custom_functions_and_second_derivatives_outside():
    def script(wrap):
        seen, weight = [], ctorch.ones(2, requires_grad=True)

        @wrap
        def function(x):
            hidden = (x * weight).sin()
            hidden.retain_grad()
            hidden.register_hook(lambda grad: seen.append(grad * len(seen)))
            return hidden, hidden.pow(3).sum(), Scaling.apply(weight * 3).sum()

        for _ in range(4):
            hidden, loss, other = function(ctorch.randn(2))
            (slope,) = ctorch.autograd.grad(loss, weight, create_graph=True)
            (slope.sum() + other).backward()
            seen += [hidden.grad, weight.grad.clone()]
        return seen

    assert_like_eager(script)


@both
def test_generators_that_are_given_made_or_seeded_inside(wrap):
    def script(wrap):
        @wrap
        def function(given):
            made = ctorch.Generator().manual_seed(3)
            first = ctorch.rand(2, generator=given), ctorch.rand(2, generator=made)
            ctorch.manual_seed(4)
            return *first, ctorch.rand(2)

        given = ctorch.Generator()
        return [function(given) for _ in range(3)], ctorch.rand(2)

    assert_like_eager(script, wrap)


@both
def test_a_check_whose_result_is_unused_still_runs(wrap):
    draw = wrap(lambda p: ctorch.bernoulli(p) is None)
    for _ in range(2):
        draw(ctorch.ones(2))
    with pytest.raises(RuntimeError, match=r"^bernoulli"):
        draw(ctorch.full((2,), 2.0))
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        wrap(nn.functional.binary_cross_entropy)(-ctorch.ones(2), ctorch.ones(2))


@both
def test_a_call_keeps_neither_its_arguments_nor_its_results(wrap):
    function = wrap(lambda x: x.exp() + 1)
    for _ in range(3):
        with collector_off():
            x = ctorch.ones(3, requires_grad=True)
            result = function(x)
            memories = [weakref.ref(each._handle) for each in (x, result)]
            del x, result
            assert [each() for each in memories] == [None, None]


def test_operands_of_mixed_layouts_give_the_strides_of_eager_code(each_cpu_plugin):
    def function(x):
        results = x + x.contiguous(), x.contiguous() * x, x * x[:, :1, :1].contiguous()
        images = x[None].contiguous(memory_format=ctorch.channels_last)
        others = nn.functional.dropout(x), images + x[None].contiguous()
        return results, [each.stride() for each in (*results, others[0], others[1][0])]

    for size in (3, 90):
        x, compiled = ctorch.randn(size, 2, size).transpose(0, 1), deferred(function)
        assert_close([compiled(x), compiled(x)], [function(x)] * 2)


def test_a_pointer_sees_the_ops_that_follow_it():
    @deferred
    def function(x):
        y = x * 2
        element = ctypes.c_float.from_address(y.data_ptr())
        before = y.add_(1) * 1
        element.value *= 10
        return before + y

    assert [function(ctorch.tensor(float(n))).item() for n in range(3)] == [11, 33, 55]


def test_tensors_move_between_devices(toy):
    function = deferred(
        lambda x: ((x + 1).to(toy) * 2).cpu() - x.to("meta").numel(), fullgraph=True
    )
    assert [function(ctorch.full((1,), float(n))).item() for n in range(3)] == [1, 3, 5]


def test_a_profile_names_the_tuned_plugins_nodes_and_the_ops_inside_a_call():
    x, fused = ctorch.ones(200, 200), ctorch.compile(lambda x: (x + 1).relu())
    with ctorch.profile(quiet=True) as profile:
        for _ in range(3):
            fused(x)
    assert {row.op: row.calls for row in profile.rows} == {
        "add": 1,
        "relu": 1,
        "fused[add, relu]": 2,
    }

    @deferred
    def function(x):
        doubled = x * 2
        with ctorch.profile(quiet=True) as inner:
            return doubled.exp(), inner

    result, inner = function(ctorch.zeros(1))
    assert_close(result, ctorch.ones(1))
    assert [row.op for row in inner.rows] == ["exp"]
