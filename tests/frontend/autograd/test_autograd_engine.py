import asyncio
import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from support import collector_off

import ctorch
from ctorch import autograd, nn

pytestmark = pytest.mark.usefixtures("each_cpu_plugin")


def leaf(values):
    return ctorch.tensor(values, requires_grad=True)


def test_slopes_and_accumulation():
    x = leaf(2.0)
    assert ctorch.grad((3 * x) ** 2, x)[0].item() == 36
    assert x.grad is None
    for total in (5, 10):
        (x * x + x).backward()
        assert x.grad.item() == total
    x = leaf([2.0, 2.0, 2.0])
    (x * x).backward(ctorch.ones(3))
    assert x.grad.tolist() == [4, 4, 4]
    x = leaf([[1.0, 0.0], [-1.0, 1.0]])
    (x**2).sum().backward()
    assert x.grad.tolist() == [[2, 0], [-2, 2]]


def test_unconnected_inputs():
    x, unused, constant = leaf(1.0), leaf([1.0, 2.0]), ctorch.ones(1)
    assert ctorch.grad(x * 2, [unused, x, constant])[::2] == (None, None)
    with pytest.raises(RuntimeError, match="allow_unused"):
        autograd.grad(x * 2, [x, unused])
    assert autograd.grad(x * 2, unused, allow_unused=True) == (None,)
    assert autograd.grad(x * 2, unused, materialize_grads=True)[0].tolist() == [0, 0]


def test_only_the_paths_to_the_inputs_run():
    x, y = leaf(2.0), leaf(3.0)
    side = y.exp()
    side.register_hook(lambda grad: pytest.fail("this branch leads to no input"))
    hidden = x * 4
    (hidden * side).backward(inputs=[x, hidden])
    assert y.grad is None
    assert (x.grad.item(), hidden.grad.item()) == pytest.approx((4 * np.exp(3), np.exp(3)))


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (lambda x: (x * 2).backward(), "scalar outputs"),
        (lambda x: (x * 2).backward(ctorch.ones(3)), r"seed has shape \[3\]"),
        (lambda x: x.detach().sum().backward(), "does not require grad"),
        (lambda x: x.sum().backward(inputs=[]), "empty"),
        (lambda x: autograd.grad([x.sum(), x.sum()], x, [None]), "2 outputs but 1 seeds"),
        (lambda x: (x * 2).requires_grad_(False), "only a leaf"),
        (lambda x: setattr(x, "grad", ctorch.ones(3)), "must match"),
    ],
)
def test_refusals(start, message):
    with pytest.raises(RuntimeError, match=message):
        start(leaf([1.0, 2.0]))


def test_a_leaf_never_shares_its_gradient():
    a, b, seed, seen = leaf([1.0, 2.0]), leaf([3.0, 4.0]), ctorch.ones(2), []
    (a + b).backward(seed)
    hooked = a * 1
    hooked.register_hook(seen.append)
    (hooked + b).backward(seed)
    a.grad.mul_(10)
    assert (a.grad.tolist(), b.grad.tolist()) == ([20, 20], [2, 2])
    assert seed.tolist() == seen[0].tolist() == [1, 1]


def test_a_gradient_takes_its_leafs_layout_and_dtype():
    x = ctorch.ones(2, 3).t().requires_grad_()
    (x * ctorch.ones(3, 2, dtype=ctorch.float64)).sum().backward()
    assert (x.grad.stride(), x.grad.dtype) == (x.stride(), ctorch.float32)


def test_hooks_replace_gradients_and_can_be_removed():
    x, order = leaf([1.0, 2.0]), []
    handle = x.register_hook(lambda grad: grad * 10)
    x.register_post_accumulate_grad_hook(lambda tensor: order.append(tensor.grad.tolist()))
    x.requires_grad_(False).requires_grad_()
    (x + x).sum().backward()
    handle.remove()
    x.sum().backward()
    assert order == [[20, 20], [21, 21]]
    x.register_hook(lambda grad: grad[:1])
    with pytest.raises(RuntimeError, match="must keep"):
        x.sum().backward()
    assert ctorch.is_grad_enabled()


def test_retained_gradients_follow_in_place_writes():
    hidden = leaf([1.0, 2.0]) * 2
    hidden.retain_grad()
    hidden.mul_(3)
    (hidden * 5).sum().backward()
    assert (hidden.retains_grad, hidden.grad.tolist()) == (True, [5, 5])


def test_freezing_keeps_old_gradients_and_stops_new_ones():
    x = leaf([1.0])
    x.sum().backward()
    pending = (x * 2).sum()
    x.requires_grad = False
    pending.backward()
    assert x.grad.item() == 1


def test_third_derivative():
    x = leaf(0.5)
    y = x.sin() * x
    for _ in range(3):
        (y,) = autograd.grad(y, x, create_graph=True)
    assert y.item() == pytest.approx(-3 * np.sin(0.5) - 0.5 * np.cos(0.5))


def test_only_what_a_needed_rule_reads_is_saved():
    x, scale = leaf([1.0]), ctorch.tensor([3.0])
    hidden = x + 0
    product = hidden * scale
    hidden.zero_()
    product.backward(retain_graph=True)
    scale.zero_()
    with pytest.raises(RuntimeError, match=r"MulBackward0.*modified by an inplace operation"):
        product.backward()
    assert x.grad.item() == 3


@pytest.mark.parametrize("step", [lambda y: y * 1.00001, lambda y: y[:]], ids=["ops", "views"])
def test_a_graph_100000_deep_runs_and_is_freed(step):
    array = np.ones(2)
    alive = weakref.ref(array)
    with collector_off():
        x = ctorch.ones(2, dtype=ctorch.float64, requires_grad=True)
        y = x * ctorch.from_numpy(array)
        for _ in range(100_000):
            y = step(y)
        y.sum().backward(retain_graph=True)
        assert x.grad.tolist() == pytest.approx(y.tolist())
        del array, y
        assert alive() is None


def test_training_memory_stays_flat_without_the_collector():
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3),
        nn.BatchNorm2d(2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(18, 3),
    )
    optimizer = ctorch.optim.AdamW(model.parameters())

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            scores = model(ctorch.randn(4, 1, 8, 8))
            scores[:, 0].mul_(2)
            nn.functional.cross_entropy(scores, ctorch.tensor([0, 1, 2, 0])).backward()
            optimizer.step()
        # Only array memory: Python's free lists take thousands of steps to fill.
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        traces = tracemalloc.take_snapshot().filter_traces([arrays]).traces
        return sum(trace.size for trace in traces)

    tracemalloc.start()
    try:
        train(2)
        with collector_off():
            assert train(5) == train(30)
            assert gc.collect() == 0
    finally:
        tracemalloc.stop()


def test_grad_switches_as_blocks_and_decorators():
    @ctorch.no_grad
    def bare():
        return ctorch.is_grad_enabled()

    @ctorch.no_grad()
    def generator():
        yield ctorch.is_grad_enabled()
        with ctorch.enable_grad():
            yield ctorch.is_grad_enabled()

    assert not bare()
    assert [(inside, ctorch.is_grad_enabled()) for inside in generator()] == [
        (False, True),
        (True, True),
    ]
    with pytest.raises(KeyError), ctorch.set_grad_enabled(False):
        raise KeyError
    assert ctorch.is_grad_enabled()
    ctorch.set_grad_enabled(False)
    assert not ctorch.is_grad_enabled()
    ctorch.set_grad_enabled(True)


def test_no_grad_does_not_leak_across_await():
    async def quiet(entered, checked):
        with ctorch.no_grad():
            entered.set()
            await checked.wait()
            return ctorch.is_grad_enabled()

    async def main():
        entered, checked = asyncio.Event(), asyncio.Event()
        task = asyncio.create_task(quiet(entered, checked))
        await entered.wait()
        outside = ctorch.is_grad_enabled()
        checked.set()
        return outside, await task

    assert asyncio.run(main()) == (True, False)


def test_variable_is_a_leaf_on_the_same_memory():
    source = ctorch.ones(2, requires_grad=True) * 2
    leaf = ctorch.autograd.Variable(source, requires_grad=True)
    assert leaf.is_leaf and leaf.requires_grad and leaf.data_ptr() == source.data_ptr()
    assert not ctorch.autograd.Variable(source).requires_grad
    assert isinstance(source, ctorch.autograd.Variable)
