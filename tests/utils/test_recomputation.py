"""`checkpoint` repeats its draws, and frees its activations whatever it returns."""

import itertools
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import ctorch
from ctorch import nn
from ctorch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_private_generator_is_replayed_and_left_alone(is_nested):
    generator, x = ctorch.Generator().manual_seed(0), ctorch.ones(3, requires_grad=True)

    def region(x):
        return x * ctorch.rand(3, generator=generator)

    y = checkpoint(lambda x: region(checkpoint(region, x)) if is_nested else region(x), x)
    state = generator.get_state()
    y.sum().backward()
    assert ctorch.allclose(x.grad, y) and ctorch.equal(generator.get_state(), state)


def test_another_threads_draws_are_neither_replayed_nor_repeated():
    x, others = ctorch.ones(3, requires_grad=True), []

    def region(x):
        thread = threading.Thread(target=lambda: others.append(ctorch.rand(1).item()))
        thread.start()
        thread.join()
        return x * ctorch.rand(3)

    y = checkpoint(region, x)
    y.sum().backward()
    assert ctorch.equal(x.grad, y) and len({*others, ctorch.rand(1).item()}) == 3


def test_a_region_that_runs_its_ops_in_another_thread_has_the_right_gradient():
    x = ctorch.ones(3, requires_grad=True)
    with ThreadPoolExecutor(1) as pool:
        y = checkpoint(lambda x: pool.submit(lambda: x * ctorch.rand(3)).result(), x)
        y.sum().backward()
    assert ctorch.equal(x.grad, y)


class Noisy(ctorch.nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng()

    def forward(self, x):
        return x * ctorch.tensor(self.generator.random(3)).float()


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: x * ctorch.tensor(np.random.rand(3)).float(),
        lambda x: x * ctorch.full((3,), random.random()),
        ctorch.nn.Sequential(Noisy()),
    ],
)
def test_draws_from_numpy_and_python_get_the_right_gradient(noisy, is_nested):
    x = ctorch.ones(3, requires_grad=True)
    y = checkpoint((lambda x: checkpoint(noisy, x)) if is_nested else noisy, x)
    states = random.getstate(), np.random.get_state()[2]
    y.sum().backward()
    assert ctorch.equal(x.grad, y) and states == (random.getstate(), np.random.get_state()[2])


def test_seeding_in_the_second_run_is_undone():
    def region(x):
        ctorch.manual_seed(1)
        return x * ctorch.rand(3)

    y = checkpoint(region, ctorch.ones(3, requires_grad=True))
    state = ctorch.get_rng_state()
    y.sum().backward()
    assert ctorch.equal(ctorch.get_rng_state(), state)


def test_activations_are_freed_behind_any_object():
    x, activations = ctorch.zeros(3, requires_grad=True), []

    def region(x):
        inner = x * 2
        activations.append(weakref.ref(inner._handle))
        result = inner.sin()
        return lambda: result

    hidden = checkpoint(region, x)
    assert activations[0]() is None
    hidden().sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_each_run_gets_its_context():
    events = []

    @contextmanager
    def noting(name):
        events.append(name)
        yield

    x, contexts = ctorch.ones(1, requires_grad=True), lambda: (noting(1), noting(2))
    checkpoint(ctorch.sin, x, context_fn=contexts, determinism_check="none").backward()
    assert events == [1, 2]


def test_other_shapes_in_the_second_run_are_refused():
    sizes = iter([2, 1])
    y = checkpoint(lambda x: x[: next(sizes)].sin(), ctorch.ones(2, requires_grad=True), debug=True)
    with pytest.raises(RuntimeError, match=r"different ops.*\[2\].*\[1\]"):
        y.sum().backward()


class Hidden:
    generator = np.random.default_rng()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: x * ctorch.tensor(np.random.default_rng().random(x.shape)).float(),
        lambda x: (x - x.detach()) * ctorch.tensor(Hidden.generator.random(x.shape)).float(),
        lambda x: x[ctorch.tensor(np.random.default_rng().permutation(len(x)))].sin(),
        lambda x: (x + next(Hidden.counter)).sin(),
    ],
)
def test_a_change_from_an_unseen_source_is_refused(noisy, compiled):
    def step(x, **options):
        checkpoint(noisy, x, **options).sum().backward()

    step = ctorch.compile(step) if compiled else step
    x, Hidden.counter = ctorch.rand(100, 100, requires_grad=True), itertools.count()
    with pytest.raises(RuntimeError, match="other values the second time"):
        step(x)
    step(x, determinism_check="none")


@pytest.mark.parametrize("lowered", [False, True])
def test_running_statistics_and_masks_are_no_change(lowered):
    layers = ctorch.nn.Linear(4, 4), ctorch.nn.BatchNorm1d(4), ctorch.nn.Dropout()
    block, x = ctorch.nn.Sequential(*layers), ctorch.rand(8, 4, requires_grad=True)

    def gradient(run):
        ctorch.manual_seed(0)
        with ctorch.autocast("cpu", enabled=lowered):
            y = run(lambda x: block(x).masked_fill(x > 0.9, -ctorch.inf), x)
        return ctorch.autograd.grad(y.exp().sum(), x)[0]

    assert ctorch.equal(gradient(checkpoint), gradient(lambda function, x: function(x)))


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "normalised", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm]
)
def test_spectral_norm_trains_as_it_does_without_a_checkpoint(normalised, is_nested):
    def run(wrap):
        ctorch.manual_seed(0)
        layer, x = normalised(nn.Linear(6, 6)), ctorch.randn(3, 6)

        def twice(x):
            return layer((wrap(layer, x) if is_nested else layer(x)).tanh())

        loss = wrap(twice, wrap(twice, x)).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return [each.grad for each in layer.parameters()], layer.state_dict()

    ctorch.testing.assert_close(run(checkpoint), run(lambda f, x: f(x)), rtol=0, atol=0)
