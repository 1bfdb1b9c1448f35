"""Learning-rate schedules, against PyTorch's."""

import inspect
import io
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch

# PyTorch warns about `step(epoch)`, and about the calls that its own nested sequences make.
pytestmark = pytest.mark.filterwarnings("ignore:The epoch parameter", "ignore:Detected call")


class Warmup:
    def __init__(self):
        self.steps = 4

    def __call__(self, epoch):
        return min(1, (epoch + 1) / self.steps)


def custom(L, optimizer, **options):
    class InverseTime(L._LRScheduler):
        def __init__(self, optimizer, decay, last_epoch=-1):
            self.decay = decay
            super().__init__(optimizer, last_epoch)

        def get_lr(self):
            assert self._get_lr_called_within_step
            return [base / (1 + self.decay * self.last_epoch) for base in self.base_lrs]

    return InverseTime(optimizer, 0.5, **options)


def nested(L, o):
    inner = L.SequentialLR(o, [L.ConstantLR(o, 0.5, 2), L.ExponentialLR(o, 0.8)], [3])
    return L.SequentialLR(o, [inner, L.LambdaLR(o, Warmup()), custom(L, o)], [6, 11])


def chain(L, o):
    return L.ChainedScheduler([L.ConstantLR(o, 0.5, 3), L.ExponentialLR(o, 0.9)])


CURVES = {
    "step": lambda L, o, **k: L.StepLR(o, 3, 0.5, **k),
    "multi-step": lambda L, o, **k: L.MultiStepLR(o, [5, 0, 2, 5], 0.5, **k),
    "exponential": lambda L, o, **k: L.ExponentialLR(o, 0.9, **k),
    "cosine": lambda L, o, **k: L.CosineAnnealingLR(o, 4, 0.01, **k),
    "linear": lambda L, o, **k: L.LinearLR(o, total_iters=7, **k),
    "linear to zero": lambda L, o, **k: L.LinearLR(o, 1.0, 0.0, 6, **k),
    "constant": lambda L, o, **k: L.ConstantLR(o, total_iters=8, **k),
    "lambda": lambda L, o, **k: L.LambdaLR(o, [Warmup(), lambda epoch: 0.9**epoch], **k),
    "one cycle": lambda L, o, **k: L.OneCycleLR(o, [1.0, 2.0], 20, **k),
    "three phases": lambda L, o, **k: L.OneCycleLR(
        o, 1.0, epochs=3, steps_per_epoch=7, anneal_strategy="linear", three_phase=True, **k
    ),
    "polynomial": lambda L, o, **k: L.PolynomialLR(o, 9, 2.0, **k),
    "multiplicative": lambda L, o, **k: L.MultiplicativeLR(o, lambda epoch: 1 - 0.01 * epoch, **k),
    "restarts": lambda L, o, **k: L.CosineAnnealingWarmRestarts(o, 3, 2, 0.01, **k),
    "subclass": custom,
}
SCHEDULES = CURVES | {
    "sequence": lambda L, o: L.SequentialLR(
        o, [L.LinearLR(o, 0.1, total_iters=4), L.CosineAnnealingLR(o, 8)], [4]
    ),
    "nested sequence": nested,
    "cyclic": lambda L, o: L.CyclicLR(o, 0.1, [1.0, 2.0], 3, 4, "triangular2"),
    "fading cycles": lambda L, o: L.CyclicLR(o, 0.1, 1.0, 4, mode="exp_range", gamma=0.9),
    "scaled cycles": lambda L, o: L.CyclicLR(o, 0.1, 1.0, 2, scale_fn=Warmup()),
    "chain": chain,
    "chain in a sequence": lambda L, o: L.SequentialLR(o, [chain(L, o), L.StepLR(o, 2)], [6]),
    "averaging": lambda L, o: sys.modules[f"{L.__package__}.swa_utils"].SWALR(o, 0.02, 7),
    "sequence entered late": lambda L, o: L.SequentialLR(
        o, [L.ConstantLR(o), L.LinearLR(o), L.StepLR(o, 2)], [0, 6], last_epoch=2
    ),
}


def make_optimizer(T, name="SGD"):
    groups = [{"params": T.ones(1)}, {"params": T.ones(1), "lr": 0.5}]
    return getattr(T.optim, name)(groups, lr=0.1)


def trajectory(optimizer, schedulers, count, *arguments):
    values = []
    for _ in range(count):
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step(*arguments)
            values += scheduler.get_last_lr()
        for group in optimizer.param_groups:
            values += [group["lr"], *group.get("betas", [group.get("momentum")])]
    return values


def assert_same(run):
    assert run(ctorch, ctorch.optim.lr_scheduler) == pytest.approx(
        run(torch, torch.optim.lr_scheduler), rel=1e-12, abs=1e-15
    )


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_follows_pytorch(name, kind):
    def run(T, L):
        optimizer = make_optimizer(T, kind)
        scheduler = SCHEDULES[name](L, optimizer)
        return scheduler.get_last_lr() + trajectory(optimizer, [scheduler], 19)

    assert_same(run)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(sorted(CURVES.keys() - {"three phases"})), min_size=2, max_size=3))
def test_chained_schedules_follow_pytorch(names):
    def run(T, L):
        optimizer = make_optimizer(T)
        return trajectory(optimizer, [CURVES[name](L, optimizer) for name in names], 4)

    assert_same(run)


@pytest.mark.parametrize("name", CURVES)
def test_last_epoch_and_jumps_follow_pytorch(name):
    def run(T, L):
        optimizer = make_optimizer(T)
        trajectory(optimizer, [CURVES[name](L, optimizer)], 3)
        later = CURVES[name](L, optimizer, last_epoch=2)
        return trajectory(optimizer, [later], 5) + trajectory(optimizer, [later], 1, 6)

    assert_same(run)


@pytest.mark.parametrize("source", [ctorch, torch], ids=["ctorch", "torch"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_resumes_from_a_saved_state(name, source):
    optimizer, fresh = make_optimizer(source), make_optimizer(ctorch)
    scheduler = SCHEDULES[name](source.optim.lr_scheduler, optimizer)
    resumed = SCHEDULES[name](ctorch.optim.lr_scheduler, fresh)
    assert resumed.state_dict().keys() == scheduler.state_dict().keys()
    trajectory(optimizer, [scheduler], 5)
    file = io.BytesIO()
    source.save([optimizer.state_dict(), scheduler.state_dict()], file)
    file.seek(0)
    for part, state in zip((fresh, resumed), ctorch.load(file), strict=True):
        part.load_state_dict(state)
    expected = trajectory(optimizer, [scheduler], 10)
    assert trajectory(fresh, [resumed], 10) == pytest.approx(expected, rel=1e-12, abs=1e-15)


@given(
    st.lists(st.sampled_from([-1.0, 0.5, 0.95, 1.0, 2.0, float("nan")]), max_size=20),
    st.fixed_dictionaries(
        {
            "mode": st.sampled_from(["min", "max"]),
            "threshold_mode": st.sampled_from(["rel", "abs"]),
            "threshold": st.sampled_from([1e-4, 0.1]),
            "patience": st.integers(0, 2),
            "cooldown": st.integers(0, 2),
            "min_lr": st.sampled_from([0, [0.005, 0.1]]),
            "eps": st.sampled_from([1e-8, 0.01]),
        }
    ),
)
def test_plateau_follows_pytorch(metrics, options):
    states = []
    for T in (ctorch, torch):
        scheduler = T.optim.lr_scheduler.ReduceLROnPlateau(make_optimizer(T), **options)
        for metric in metrics:
            scheduler.step(T.tensor(metric))
        states.append(scheduler.state_dict())
    assert states[0] == states[1]


@pytest.mark.parametrize("name", ctorch.optim.lr_scheduler.__all__)
def test_arguments_are_pytorchs(name):
    ours, theirs = (
        [(each.name, each.default) for each in inspect.signature(kind).parameters.values()]
        for kind in (getattr(T.optim.lr_scheduler, name) for T in (ctorch, torch))
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "make",
    [
        lambda L, o: L.StepLR("optimizer", 1),
        lambda L, o: L.StepLR(o, 1, last_epoch=3),
        lambda L, o: L.LinearLR(o, start_factor=0),
        lambda L, o: L.ConstantLR(o, 2),
        lambda L, o: L.LambdaLR(o, [abs]),
        lambda L, o: L.OneCycleLR(o, 1.0),
        lambda L, o: L.OneCycleLR(o, 1.0, 10, anneal_strategy="steps"),
        lambda L, o: trajectory(o, [L.OneCycleLR(o, 1.0, 10)], 11),
        lambda L, o: L.ReduceLROnPlateau(o, factor=1),
        lambda L, o: L.SequentialLR(o, [L.StepLR(o, 1)], [3]),
        lambda L, o: L.SequentialLR(o, [L.StepLR(o, 1), L.ReduceLROnPlateau(o)], [3]),
    ],
)
def test_refuses_what_pytorch_refuses(make):
    with pytest.raises((TypeError, ValueError, KeyError)) as theirs:
        make(torch.optim.lr_scheduler, make_optimizer(torch))
    with pytest.raises(theirs.type):
        make(ctorch.optim.lr_scheduler, make_optimizer(ctorch))
