"""n compiled steps equal n eager ones, whatever happens in between."""

import copy
from types import SimpleNamespace

import pytest
from compiling import deferred, eager, is_planned, static

import ctorch
from ctorch import nn
from ctorch.nn import functional as F
from ctorch.testing import assert_close
from ctorch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.3)
        )
        self.head, self.unused = nn.Linear(4, 3), nn.Linear(1, 1)
        self.recomputes = False

    def forward(self, x):
        hidden = checkpoint(self.features, x) if self.recomputes else self.features(x)
        return self.head(hidden.mean((2, 3)))


def build(wrap, optimizer="SGD", device="cpu", whole=True, amp=False):
    ctorch.manual_seed(1)
    model = Net().to(device)
    options = {"momentum": 0.9} if optimizer in ("SGD", "RMSprop") else {"eps": 1e-3}
    options = {**options, "eps": 1e-3} if optimizer == "RMSprop" else options
    run = SimpleNamespace(model=model, losses=[], device=device)
    run.optimizer = getattr(ctorch.optim, optimizer)(model.parameters(), lr=0.05, **options)
    run.scaler = ctorch.amp.GradScaler(init_scale=2.0**19, growth_interval=3, enabled=amp)
    forward, optimizer, scaler = model if whole else wrap(model), run.optimizer, run.scaler

    def step(x, y):
        optimizer.zero_grad()
        with ctorch.autocast(x.device.type, ctorch.float16, enabled=amp):
            loss = F.cross_entropy(forward(x), y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
        return loss

    run.step = wrap(step) if whole else step
    return run


def train(run, steps=3, batch=6):
    for _ in range(steps):
        x, y = ctorch.randn(batch, 2, 5, 5), ctorch.randint(3, (batch,))
        run.losses.append(run.step(x.to(run.device), y.to(run.device)).detach())


def outcome(run):
    grads = {name: each.grad for name, each in run.model.named_parameters()}
    return [
        run.losses,
        run.model.state_dict(),
        {name: grad for name, grad in grads.items() if grad is not None},
        run.optimizer.state_dict()["state"],
        run.scaler.state_dict(),
        ctorch.rand(4, device=run.device),
    ]


@pytest.fixture(params=[deferred, static], ids=["default", "static"])
def wrap(request):
    return request.param


def assert_one_plan(step):
    """The first step differs, since it finds no gradients and no optimizer state."""
    assert is_planned(step)
    assert step._captures == 2 if step._settings.static else step._histories.compiles == 1


def compare(wrap, script, tolerance=2e-5, **settings):
    outcomes = []
    for each in (eager, wrap):
        run = build(each, **settings)
        script(run)
        outcomes.append(outcome(run))
    assert_close(outcomes[1], outcomes[0], rtol=tolerance, atol=tolerance, equal_nan=True)
    return run


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_a_changing_rate_needs_no_new_plan(optimizer, wrap):
    def script(run):
        schedule = ctorch.optim.lr_scheduler.ExponentialLR(run.optimizer, 0.7)
        for _ in range(6):
            train(run, 1)
            schedule.step()

    assert_one_plan(compare(wrap, script, optimizer=optimizer).step)


@pytest.mark.parametrize("whole", [True, False], ids=["step", "module"])
@pytest.mark.parametrize("is_static", [False, True])
def test_the_tuned_plugin(is_static, whole):
    compare(ctorch.compile(static=is_static), lambda run: train(run, 4), whole=whole)


def load_earlier_state(run):
    saved = copy.deepcopy((run.model.state_dict(), run.optimizer.state_dict()))
    train(run)
    run.model.load_state_dict(saved[0])
    run.optimizer.load_state_dict(saved[1])


def assign_state(run):
    run.model.features[1].load_state_dict(nn.BatchNorm2d(4).state_dict(), assign=True)


def resume(run):
    saved = ctorch.io.capture_checkpoint(run.model, run.optimizer, epoch=0, step=3)
    train(run)
    ctorch.io.restore_checkpoint(saved, run.model, run.optimizer)


def freeze_and_thaw(run):
    run.model.features.requires_grad_(False)
    train(run)
    run.model.features.requires_grad_(True)


def evaluate_and_go_on(run):
    run.model.eval()
    train(run)
    run.model.train()


def add_a_group(run):
    run.model.head = nn.Linear(4, 3)
    run.optimizer.add_param_group({"params": run.model.head.parameters(), "lr": 0.2})


CHANGES = {
    "load_state_dict": load_earlier_state,
    "assign": assign_state,
    "resume": resume,
    "freezing": freeze_and_thaw,
    "eval": evaluate_and_go_on,
    "one layer in eval": lambda run: run.model.features[1].eval(),
    "a new layer": add_a_group,
    "dropout rate": lambda run: setattr(run.model.features[3], "p", 0.6),
    "momentum": lambda run: run.optimizer.param_groups[0].update(momentum=0.5),
    "cleared state": lambda run: run.optimizer.state.clear(),
    "new memory": lambda run: setattr(run.model.head.weight, "data", ctorch.ones(3, 4)),
    "seed": lambda run: ctorch.manual_seed(5),
    "smaller batch": lambda run: train(run, 1, batch=4),
    "module hook": lambda run: run.model.head.register_forward_hook(lambda *call: call[2] * 2),
    "gradient hook": lambda run: run.model.head.bias.register_hook(lambda grad: grad * 0),
    "channels last": lambda run: run.model.to(memory_format=ctorch.channels_last),
    "recomputation": lambda run: setattr(run.model, "recomputes", True),
}
PYTHON_STATE = ("dropout rate", "module hook", "recomputation")


@pytest.mark.parametrize("whole", [True, False], ids=["step", "module"])
@pytest.mark.parametrize(
    ("change", "wrap"),
    [(each, deferred) for each in CHANGES]
    + [(each, static) for each in CHANGES if each not in PYTHON_STATE],
)
def test_nothing_goes_stale(change, whole, wrap):
    compare(wrap, lambda run: [train(run), CHANGES[change](run), train(run)], whole=whole)


@pytest.mark.parametrize("change", ["new memory", "seed"])
def test_new_values_need_no_new_plan(change, wrap):
    assert_one_plan(compare(wrap, lambda run: [train(run), CHANGES[change](run), train(run)]).step)


@pytest.mark.parametrize("whole", [True, False], ids=["step", "module"])
def test_autocast_and_the_scaler(whole, wrap):
    run = compare(wrap, lambda run: train(run, 10), tolerance=2e-3, amp=True, whole=whole)
    assert run.scaler.get_scale() < 2.0**19  # so some updates were skipped
    if whole:
        assert_one_plan(run.step)


def test_an_outside_device_gets_the_portable_replay(toy, wrap):
    run = compare(wrap, train, device=toy, optimizer="Adam")
    assert "[toy]" in ctorch.describe(run.step)


def test_a_step_runs_on_meta(wrap):
    run = build(wrap, device="meta")
    train(run)
    assert run.losses[-1].is_meta and run.model.head.weight.grad.shape == (3, 4)


def test_a_schedule_that_changes_momentum():
    def script(run):
        schedule = ctorch.optim.lr_scheduler.OneCycleLR(run.optimizer, 0.1, total_steps=20)
        for _ in range(14):
            train(run, 1)
            schedule.step()

    compare(deferred, script)
    with pytest.warns(ctorch.plan.RecompileWarning, match="momentum"):
        compare(static, script)


def recomputed(model, x, step):
    return checkpoint(model, x)


def keyed(model, x, step):
    pure = ctorch.func.FunctionalModule(model)
    state = dict(model.named_parameters()), {}
    return pure.call(state, ctorch.random.key(step), lambda model: model(x))[0]


@pytest.mark.parametrize("call", [recomputed, keyed])
def test_a_compiled_module_draws_from_the_stream_that_its_caller_chose(call, wrap):
    def gradients(wrap):
        ctorch.manual_seed(0)
        model = wrap(nn.Sequential(nn.Linear(4, 8), nn.Dropout()))
        for step in range(3):
            call(model, ctorch.randn(5, 4), step).square().sum().backward()
        return model[0].weight.grad, ctorch.rand(2)

    assert_close(gradients(wrap), gradients(eager))


def test_kept_losses_and_gradients_stay_valid(wrap):
    run = build(wrap)
    train(run)
    kept = [run.losses[-1], run.model.head.weight.grad]
    copies = [each.clone() for each in kept]
    train(run)
    assert_close(kept, copies, rtol=0, atol=0)


class SignDescent(ctorch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})

    @ctorch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                state = self.state[param]
                if not state:
                    state["total"] = ctorch.zeros_like(param)
                state["total"] += param.grad.sign()
                param -= group["lr"] * state["total"]


def test_an_optimizer_written_by_the_user(wrap):
    weight = nn.Parameter(ctorch.ones(2))
    optimizer = SignDescent([weight])

    @wrap
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    for rate in (1.0, 1.0, 1.0, 10.0):
        optimizer.param_groups[0]["lr"] = rate
        step()
    assert weight.tolist() == [-45, -45]


def test_a_schedule_inside_the_step_is_followed():
    weight = nn.Parameter(ctorch.zeros(()))
    optimizer = ctorch.optim.SGD([weight], lr=64.0)
    schedule = ctorch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @ctorch.compile
    def step():
        optimizer.zero_grad()
        (-weight).backward()
        optimizer.step()
        schedule.step()

    for _ in range(12):
        step()
    assert weight.item() == 128 - 2.0**-5 and is_planned(step)


def test_a_bad_label_is_named_and_the_step_stays_usable(wrap):
    run = build(wrap)
    train(run)
    before = run.model.head.weight.clone()
    with pytest.raises(IndexError, match="out of"):
        run.step(ctorch.randn(6, 2, 5, 5), ctorch.full((6,), 7))
    assert ctorch.equal(run.model.head.weight, before)
    train(run)
    assert not ctorch.equal(run.model.head.weight, before)


def test_an_optimizer_and_a_scaler_made_inside_start_afresh_in_each_call():
    @ctorch.compile
    def adapt(x):
        weight = nn.Parameter(x.clone())
        optimizer = ctorch.optim.SGD([weight], lr=1.0, momentum=0.5)
        scaler = ctorch.amp.GradScaler(init_scale=2.0, growth_interval=1)
        loss = scaler.scale(weight.sum())
        loss.backward()
        scaler.step(optimizer)
        scaler.update()
        return weight.detach(), loss.detach()

    for _ in range(4):
        assert [each.item() for each in adapt(ctorch.ones(1))] == [0, 2]
