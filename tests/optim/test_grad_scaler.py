"""Loss scaling, and schedules that stand still when it skips an update."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch import optim
from ctorch.optim import lr_scheduler


def window(scaler, optimizer, size=1.0):
    optimizer.zero_grad()
    (param,) = optimizer.param_groups[0]["params"]
    scaler.scale((param * param).sum() * size).backward()
    scaler.step(optimizer)
    scaler.update()
    return param


def make_optimizer(T=ctorch, kind=None, device="cpu"):
    return (kind or T.optim.Adam)([T.ones(2, device=device, requires_grad=True)], lr=0.1)


@settings(max_examples=25)
@given(st.lists(st.sampled_from([1.0, 0.5, 1e35, math.inf, math.nan]), min_size=1, max_size=12))
def test_follows_pytorch(sizes):
    runs = []
    for T in (ctorch, torch):
        scaler, optimizer = T.amp.GradScaler("cpu", growth_interval=2), make_optimizer(T)
        states = [(window(scaler, optimizer, size), scaler.state_dict()) for size in sizes]
        runs.append((states[-1][0].tolist(), [state for _, state in states]))
    assert runs[0][0] == pytest.approx(runs[1][0], abs=1e-5)
    assert runs[0][1] == runs[1][1]


def test_starts_at_65536_doubles_after_2000_good_windows_and_halves_on_overflow():
    scaler, optimizer = ctorch.GradScaler(), make_optimizer(kind=optim.SGD)
    for _ in range(1999):
        window(scaler, optimizer)
    assert scaler.get_scale() == 65536
    window(scaler, optimizer)
    assert (scaler.get_scale(), scaler.skipped) == (131072, False)
    window(scaler, optimizer, math.inf)
    assert (scaler.get_scale(), scaler.skipped) == (65536, True)


def test_the_scale_never_grows_to_infinity():
    scaler = ctorch.GradScaler(init_scale=2.0**127, growth_interval=1)
    window(scaler, make_optimizer(), 1e-30)
    assert scaler.get_scale() == 2.0**127


def test_one_scale_serves_a_window_and_clipping_sees_true_gradients():
    param = ctorch.zeros(2, requires_grad=True)
    scaler, optimizer = ctorch.GradScaler(), optim.SGD([param], lr=1)
    for weights in ([3.0, 0.0], [0.0, 4.0]):
        scaler.scale((param * ctorch.tensor(weights)).sum()).backward()
    assert scaler.unscale_(optimizer)
    assert ctorch.nn.utils.clip_grad_norm_([param], 1.0).item() == 5
    scaler.step(optimizer)
    scaler.update()
    assert param.tolist() == pytest.approx([-0.6, -0.8], abs=1e-6)

    param.grad = ctorch.tensor([1.0, math.nan])
    assert not scaler.unscale_(optimizer)


def test_a_skipped_update_leaves_the_state_alone(each_cpu_plugin):
    scaler, optimizer = ctorch.GradScaler(), make_optimizer()
    param = window(scaler, optimizer)
    before = repr((param, optimizer.state[param]))
    window(scaler, optimizer, math.inf)
    assert repr((param, optimizer.state[param])) == before


def test_a_whole_window_reads_no_values():
    assert window(ctorch.GradScaler(), make_optimizer(device="meta")).is_meta


def test_works_on_another_device(toy):
    scaler, optimizer = ctorch.GradScaler("toy"), make_optimizer(device=toy)
    assert window(scaler, optimizer, math.inf).tolist() == [1, 1]
    assert window(scaler, optimizer).tolist() == pytest.approx([0.9, 0.9])


def test_an_overridden_step_is_not_called_on_overflow():
    calls = []

    class Logging(optim.Adam):
        def step(self, note=None):
            calls.append(note)
            super().step()

    scaler, optimizer = ctorch.GradScaler(), make_optimizer(kind=Logging)
    for size in (1.0, math.inf, 1.0):
        window(scaler, optimizer, size)
    assert len(calls) == 2


def test_optimizers_skip_separately_and_share_the_scale():
    scaler, good, bad = ctorch.GradScaler(), make_optimizer(), make_optimizer()
    params = [each.param_groups[0]["params"][0] for each in (good, bad)]
    for loss in scaler.scale((params[0].sum(), params[1].sum() * math.inf)):
        loss.backward()
    scaler.step(bad)
    scaler.step(good)
    scaler.update()
    assert [param[0].item() for param in params] == pytest.approx([0.9, 1])
    assert (scaler.get_scale(), scaler.skipped) == (32768, True)


def test_float16_autocast_keeps_float32_weights_and_small_gradients():
    layer = ctorch.nn.Linear(4, 1, bias=False)
    scaler, optimizer = ctorch.GradScaler(), optim.SGD(layer.parameters())
    with ctorch.amp.autocast("cpu", ctorch.float16):
        output = layer(ctorch.ones(1, 4))
    scaler.scale(output.float().sum() * 1e-9).backward()
    scaler.unscale_(optimizer)
    assert (output.dtype, layer.weight.grad.dtype) == (ctorch.float16, ctorch.float32)
    assert layer.weight.grad[0].tolist() == pytest.approx([1e-9] * 4, rel=1e-2, abs=0)


SCHEDULES = [
    lambda o: lr_scheduler.StepLR(o, 2),
    lambda o: lr_scheduler.MultiStepLR(o, [1, 3]),
    lambda o: lr_scheduler.ExponentialLR(o, 0.5),
    lambda o: lr_scheduler.CosineAnnealingLR(o, 5),
    lambda o: lr_scheduler.LinearLR(o),
    lambda o: lr_scheduler.SequentialLR(o, [SCHEDULES[4](o), SCHEDULES[2](o)], [2]),
]


@pytest.mark.parametrize("make", SCHEDULES)
def test_schedules_stand_still_on_a_skipped_update(make):
    rates = []
    for sizes in ([1.0] * 4, [math.inf, 1.0, 1.0, math.inf, math.inf, 1.0, 1.0, math.inf]):
        scaler, optimizer = ctorch.GradScaler(), make_optimizer()
        schedulers = [make(optimizer), lr_scheduler.ExponentialLR(optimizer, 0.9)]
        for size in sizes:
            window(scaler, optimizer, size)
            for scheduler in schedulers:
                scheduler.step()
        rates.append((optimizer.param_groups[0]["lr"], schedulers[0].last_epoch))
    assert rates[0] == rates[1]


def test_a_schedule_by_epoch_advances_although_the_last_update_was_skipped():
    scaler, optimizer = ctorch.GradScaler(), make_optimizer()
    scheduler = lr_scheduler.StepLR(optimizer, 1)
    for size in (1.0, math.inf):
        window(scaler, optimizer, size)
    scheduler.step()
    assert scheduler.last_epoch == 1


def test_a_disabled_scaler_passes_everything_through():
    with pytest.warns(UserWarning, match="absent is not available"):
        missing = ctorch.GradScaler("absent")
    for scaler in (ctorch.GradScaler(enabled=False), missing):
        assert window(scaler, make_optimizer()).tolist() == pytest.approx([0.9, 0.9])
        assert (scaler.get_scale(), scaler.state_dict(), scaler.skipped) == (1, {}, False)


def test_state_and_a_chosen_scale_take_effect_at_once():
    scaler, other = ctorch.GradScaler(growth_interval=5), ctorch.GradScaler()
    for each in (scaler, other):
        window(each, make_optimizer())
    scaler.update(new_scale=4.0)
    other.load_state_dict(scaler.state_dict())
    assert (other.scale(ctorch.ones(())).item(), other.get_growth_interval()) == (4, 5)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda T, scaler, optimizer: [scaler.unscale_(optimizer) for _ in range(2)],
        lambda T, scaler, optimizer: [scaler.step(optimizer) for _ in range(2)],
        lambda T, scaler, optimizer: (scaler.step(optimizer), scaler.unscale_(optimizer)),
        lambda T, scaler, optimizer: scaler.step(optimizer, closure=print),
        lambda T, scaler, optimizer: scaler.update(),
        lambda T, scaler, optimizer: scaler.scale(3),
        lambda T, scaler, optimizer: scaler.load_state_dict({}),
        lambda T, scaler, optimizer: T.amp.GradScaler("cpu").step(optimizer),
        lambda T, scaler, optimizer: T.amp.GradScaler("cpu", growth_factor=1),
        lambda T, scaler, _: window(scaler, T.optim.SGD([T.ones(1).half().requires_grad_()])),
    ],
)
def test_refuses_what_pytorch_refuses(misuse):
    errors = []
    for T in (ctorch, torch):
        scaler, optimizer = T.amp.GradScaler("cpu"), make_optimizer(T)
        window(scaler, optimizer)
        with pytest.raises((RuntimeError, ValueError, AssertionError)) as caught:
            misuse(T, scaler, optimizer)
        errors.append(caught.type)
    assert errors[0] is errors[1]
