"""Optimizer hooks and averaged models, against PyTorch's."""

import copy

import numpy as np
import pytest
import torch

import ctorch

each_framework = pytest.mark.parametrize("T", [ctorch, torch])


def one_weight(T, kind=None):
    weight = T.zeros(1, requires_grad=True)
    weight.grad = T.ones(1)
    return weight, (kind or T.optim.SGD)([weight], lr=1.0)


@each_framework
def test_step_hooks_surround_the_step_of_any_subclass(T):
    class Scaled(T.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        def step(self, scale=1):
            self.param_groups[0]["params"][0].data -= scale
            return "done"

    seen, (weight, optimizer) = [], one_weight(T, Scaled)
    before = optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"scale": 5}))
    optimizer.register_step_post_hook(
        lambda own, args, kwargs: seen.append((args == (own,), kwargs, weight.item()))
    )
    assert optimizer.step() == "done"
    before.remove()
    optimizer.step()
    assert seen == [(True, {"scale": 5}, -5), (True, {}, -6)]


@each_framework
def test_step_hooks_run_only_for_updates_that_a_scaler_lets_through(T):
    seen, (weight, optimizer), scaler = [], one_weight(T), T.amp.GradScaler("cpu")
    optimizer.register_step_post_hook(lambda *_: seen.append(weight.item()))
    for slope in (T.inf, 2):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * slope).backward()
        scaler.step(optimizer)
        scaler.update()
    assert seen == [-2]


@each_framework
def test_the_copy_of_an_optimizer_has_no_hooks(T):
    weight, optimizer = one_weight(T)
    optimizer.register_step_post_hook(lambda *_: 1 / 0)
    twin_weight, twin = copy.deepcopy((weight, optimizer))
    twin_weight.grad = T.ones(1)
    twin.step()
    assert (weight.item(), twin_weight.item()) == (0, -1)


@each_framework
def test_state_hooks(T):
    def halve(optimizer, state):
        return {**state, "param_groups": [{**state["param_groups"][0], "lr": state["note"] / 2}]}

    seen, (_, optimizer) = [], one_weight(T, T.optim.AdamW)
    optimizer.register_state_dict_pre_hook(lambda own: seen.append("second"))
    optimizer.register_state_dict_pre_hook(lambda own: seen.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda own, state: state.update(note=3))
    optimizer.register_load_state_dict_pre_hook(halve)
    optimizer.register_load_state_dict_post_hook(lambda own: seen.append(own.param_groups[0]["lr"]))
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == ["first", "second", 1.5]


@pytest.mark.parametrize(
    "options",
    [
        lambda swa: {},
        lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.7)},
        lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7), "use_buffers": True},
        lambda swa: {"avg_fn": lambda average, value, count: average + value / count},
    ],
)
def test_averages_follow_pytorch(options):
    def run(T):
        batches = T.tensor(np.random.default_rng(0).normal(size=(4, 5, 2))).float()
        model = T.nn.BatchNorm1d(2)
        averaged = T.optim.swa_utils.AveragedModel(model, **options(T.optim.swa_utils))
        for batch in batches:
            model.weight.data += model(batch).detach()[0]
            averaged.update_parameters(model)
        states = [copy.deepcopy(averaged.state_dict())]
        T.optim.swa_utils.update_bn([(batch, None) for batch in batches], averaged.eval())
        assert not averaged.training and averaged.module.momentum == 0.1
        states.append(averaged.state_dict())
        return [{name: each.numpy() for name, each in state.items()} for state in states]

    ctorch.testing.assert_close(run(ctorch), run(torch))
