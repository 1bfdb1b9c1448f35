"""Optimizers and their functional forms, against PyTorch's trajectories."""

import copy
import inspect
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch import optim
from ctorch.frontend.core.modes import changed_mode

COMMON = {
    "lr": st.sampled_from([0.0, 0.01, 0.3]),
    "weight_decay": st.sampled_from([0, 0.1]),
    "maximize": st.booleans(),
}
EPS, MOMENTUM = st.sampled_from([1e-8, 1e-2]), st.sampled_from([0, 0.8])
ADAM = {"betas": st.sampled_from([(0.9, 0.999), (0.0, 0.5)]), "eps": EPS, "amsgrad": st.booleans()}
OPTIONS = {
    "SGD": {"momentum": MOMENTUM, "dampening": st.sampled_from([0, 0.3])},
    "Adam": {**ADAM, "decoupled_weight_decay": st.booleans()},
    "AdamW": ADAM,
    "RMSprop": {"alpha": st.floats(0.5, 0.99), "momentum": MOMENTUM, "centered": st.booleans()},
    "Adagrad": {"lr_decay": st.floats(0, 1), "initial_accumulator_value": st.floats(0, 1)},
    "Adadelta": {"rho": st.floats(0, 1), "eps": EPS},
}
STATEFUL = {"SGD": {"momentum": 0.9}, "RMSprop": {"momentum": 0.5, "centered": True}}
each_optimizer = pytest.mark.parametrize("name", OPTIONS)


def build(T, name, dtype="float64", device="cpu", **options):
    random = np.random.default_rng(0)
    params = [
        T.tensor(random.normal(size=shape)).to(device, getattr(T, dtype)).requires_grad_()
        for shape in [(3, 4), (4,), ()]
    ]
    groups = [{"params": params[:2]}, {"params": params[2], "lr": 0.02}]
    return params, getattr(T.optim, name)(groups, **(options or STATEFUL.get(name, {})))


def train(T, params, optimizer, steps):
    """The second parameter has a gradient only on odd steps, and the rate keeps changing."""
    for step in steps:
        random = np.random.default_rng(step)
        optimizer.zero_grad()
        for position, param in enumerate(params):
            if position != 1 or step % 2:
                param.grad = T.tensor(random.normal(size=tuple(param.shape))).to(param)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9


def assert_close(ours, theirs, tolerance=1e-9):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine.tolist(), other.tolist(), tolerance, tolerance)


@each_optimizer
@settings(max_examples=12)
@given(data=st.data())
def test_follows_pytorch(name, each_cpu_plugin, data):
    options = data.draw(st.fixed_dictionaries(COMMON | OPTIONS[name]))
    ours, theirs = (build(T, name, **options) for T in (ctorch, torch))
    train(ctorch, *ours, range(6))
    train(torch, *theirs, range(6))
    assert_close(ours[0], theirs[0])


@each_optimizer
def test_signature_and_state_dict_are_pytorchs(name):
    layouts = []
    for T in (ctorch, torch):
        params, optimizer = build(T, name, "float32")
        fresh = list(optimizer.state_dict()["state"])
        train(T, params, optimizer, range(2))
        state = optimizer.state_dict()
        slots = {
            index: [(slot, str(each.dtype)[-7:], tuple(each.shape)) for slot, each in own.items()]
            for index, own in state["state"].items()
        }
        arguments = inspect.signature(type(optimizer)).parameters.values()
        signature = [(each.name, each.kind, each.default) for each in arguments]
        layouts.append((fresh, slots, state["param_groups"], signature, repr(optimizer)))
    assert layouts[0] == layouts[1]


@each_optimizer
def test_continues_a_run_that_pytorch_began(name):
    options = {"momentum": 0.9, "dampening": 0.5} if name == "SGD" else {}
    theirs, ours = (build(T, name, **options) for T in (torch, ctorch))
    train(torch, *theirs, range(3))
    file = io.BytesIO()
    torch.save({"params": theirs[0], "optimizer": theirs[1].state_dict()}, file)
    file.seek(0)
    saved = ctorch.load(file)
    for param, value in zip(ours[0], saved["params"], strict=True):
        param.data = value.detach()
    ours[1].load_state_dict(saved["optimizer"])
    train(torch, *theirs, range(3, 6))
    train(ctorch, *ours, range(3, 6))
    assert_close(ours[0], theirs[0])


@each_optimizer
def test_a_step_is_one_op_per_group_and_reads_no_values(name):
    params, optimizer = build(ctorch, name, "float32", "meta")
    for param in params:
        param.grad = ctorch.ones_like(param)
    optimizer.step()
    seen = []

    def watch(op, arguments, proceed):
        seen.append((op.name, arguments))
        return proceed()

    with changed_mode(interceptor=watch):
        optimizer.step()
    assert [op for op, _ in seen] == [f"{name.lower().removesuffix('w')}_step_"] * 2


@each_optimizer
def test_loading_leaves_an_earlier_state_dict_alone(name):
    params, optimizer = build(ctorch, name)
    for param in params:
        param.grad = ctorch.full_like(param, 0.5)
    optimizer.step()
    old = copy.deepcopy(optimizer.state_dict())
    optimizer.step()
    present = optimizer.state_dict()
    expected = copy.deepcopy(present)
    optimizer.load_state_dict(old)
    for position, slots in present["state"].items():
        assert_close(slots.values(), expected["state"][position].values(), 0)


@each_optimizer
def test_a_compiled_step_replays_with_a_new_rate_and_loaded_state(name):
    (params, optimizer), eager = build(ctorch, name), build(ctorch, name)
    for param in params + eager[0]:
        param.grad = ctorch.full_like(param, 0.5)
    step = ctorch.compile(optimizer.step)
    for rate in (0.1, 0.01, 0.3):
        optimizer.param_groups[0]["lr"] = eager[1].param_groups[0]["lr"] = rate
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        step()
        eager[1].step()
    assert_close(params, eager[0], 0)
    assert_close(optimizer.state[params[0]].values(), eager[1].state[eager[0][0]].values(), 0)


@each_optimizer
def test_runs_on_a_device_with_only_primitives(name, toy):
    there, here = build(ctorch, name, device=toy), build(ctorch, name)
    for run in (there, here):
        train(ctorch, *run, range(3))
    assert_close(there[0], here[0])


def test_a_group_may_mix_dtypes():
    params = [ctorch.ones(2, dtype=each) for each in (ctorch.bfloat16, ctorch.float, ctorch.double)]
    for param in params:
        param.grad = ctorch.ones_like(param)
    optim.Adam(params, lr=0.25).step()
    assert_close(params, [ctorch.full((2,), 0.75)] * 3, 1e-6)


def test_the_rate_may_be_a_tensor():
    param, rate = ctorch.zeros(1), ctorch.tensor(1.0)
    param.grad = ctorch.ones(1)
    optimizer = optim.SGD([param], lr=rate)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(3):
        optimizer.step()
        scheduler.step()
    assert (param.item(), rate.item(), scheduler.base_lrs[0].item()) == (-1.75, 0.125, 1.0)


def test_a_closure_records_gradients_even_under_no_grad():
    param = ctorch.tensor(3.0, requires_grad=True)

    def closure():
        loss = param * param
        loss.backward()
        return loss

    with ctorch.no_grad():
        assert optim.SGD([param], lr=0.5).step(closure).item() == 9
    assert param.item() == 0


def test_a_step_invalidates_a_graph_that_saved_the_weight(each_cpu_plugin):
    param = ctorch.ones(2, requires_grad=True)
    loss = (param * param).sum()
    loss.backward(retain_graph=True)
    optim.SGD([param], lr=0.1).step()
    with pytest.raises(RuntimeError):
        loss.backward()


def test_zero_grad_may_keep_the_memory():
    param = ctorch.ones(2, requires_grad=True)
    param.sum().backward()
    address = param.grad.data_ptr()
    optim.SGD([param]).zero_grad(set_to_none=False)
    assert (param.grad.tolist(), param.grad.data_ptr()) == ([0, 0], address)


def test_a_duplicate_parameter_is_updated_once():
    param = ctorch.zeros(1)
    param.grad = ctorch.ones(1)
    with pytest.warns(UserWarning, match="duplicate"):
        optimizer = optim.SGD([("a", param), ("b", param)], lr=1)
    optimizer.step()
    assert param.item() == -1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_carries_on_alone(clone):
    params, optimizer = build(ctorch, "Adam")
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1)
    train(ctorch, params, optimizer, range(2))
    twin_params, twin, twin_scheduler = clone((params, optimizer, scheduler))
    for run, schedule in [((params, optimizer), scheduler), ((twin_params, twin), twin_scheduler)]:
        schedule.step()
        train(ctorch, *run, range(2, 4))
    assert_close(params, twin_params, 0)


def test_a_subclass_written_for_pytorch_works():
    def run(T):
        class Decaying(T.optim.Optimizer):
            def __init__(self, params, lr=0.1):
                super().__init__(params, {"lr": lr})

            def __setstate__(self, state):
                super().__setstate__(state)
                for group in self.param_groups:
                    group.setdefault("beta", 0.5)

            @T.no_grad()
            def step(self, closure=None):
                for group in self.param_groups:
                    for param in filter(lambda each: each.grad is not None, group["params"]):
                        state = self.state[param]
                        if not state:
                            state.update(step=0, mean=T.zeros_like(param))
                        state["step"] += 1
                        state["mean"].mul_(group.get("beta", 0.9)).add_(param.grad)
                        param.add_(state["mean"], alpha=-group["lr"] / state["step"])

        params = build(T, "SGD")[0]
        first, second = Decaying(params), Decaying(params, lr=7)
        train(T, params, first, range(3))
        second.load_state_dict(first.state_dict())
        train(T, params, second, range(3, 5))
        return params

    assert_close(run(ctorch), run(torch))


@pytest.mark.parametrize(
    "make",
    [
        lambda m, p: m.SGD(p),
        lambda m, p: m.SGD([]),
        lambda m, p: m.SGD([1.0]),
        lambda m, p: m.SGD([p * 2]),
        lambda m, p: m.SGD([{"params": {p}}]),
        lambda m, p: m.SGD([{"params": p}, {"params": p}]),
        lambda m, p: m.SGD([("a", p), p.detach()]),
        lambda m, p: m.SGD([p], lr=-1),
        lambda m, p: m.SGD([p], nesterov=True),
        lambda m, p: m.Adam([p], betas=(0.9, 1.0)),
        lambda m, p: m.AdamW([p], eps=-1),
        lambda m, p: m.RMSprop([p], alpha=-1),
        lambda m, p: m.Adagrad([p], lr_decay=-1),
        lambda m, p: m.Adadelta([p], rho=2),
        lambda m, p: m.SGD([p]).load_state_dict(m.SGD([p, p.detach()]).state_dict()),
    ],
)
def test_refuses_what_pytorch_refuses(make):
    with pytest.raises((TypeError, ValueError)) as theirs:
        make(torch.optim, torch.ones(2, requires_grad=True))
    with pytest.raises(theirs.type):
        make(optim, ctorch.ones(2, requires_grad=True))


def test_differentiable_steps_are_refused():
    with pytest.raises(NotImplementedError, match="differentiable"):
        optim.Adam([{"params": ctorch.ones(1), "differentiable": True}])


def test_converting_the_model_after_a_step_names_the_way_out():
    model = ctorch.nn.Linear(2, 2)
    optimizer = optim.Adam(model.parameters())
    model(ctorch.ones(2)).sum().backward()
    optimizer.step()
    model.double()
    with pytest.raises(RuntimeError, match="Create the optimizer after moving"):
        optimizer.step()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"])
def test_functional_forms_equal_the_class(name):
    pure, in_place = (getattr(optim.functional, name.lower() + end) for end in ("", "_"))
    options = {"lr": 0.1, **STATEFUL.get(name, {})}
    weight, same, param = (ctorch.tensor([1.0, -2.0], requires_grad=True) for _ in range(3))
    optimizer = getattr(optim, name)([param], **options)
    moments = own_moments = None
    for _ in range(3):
        earlier, earlier_values = (weight, moments), copy.deepcopy((weight, moments))
        (gradient,) = ctorch.autograd.grad((weight**4).sum(), weight, create_graph=True)
        weight, moments = pure(weight, gradient, moments, **options)
        assert weight.is_leaf and weight.requires_grad and weight.grad is None
        assert repr(earlier) == repr(earlier_values)

        returned, own_moments = in_place(same, gradient, own_moments, **options)
        assert returned is same and same.grad is None
        param.grad = gradient.detach()
        optimizer.step()
    assert weight.tolist() == same.tolist() == param.tolist()
    assert repr(moments) == repr(own_moments) == repr(optimizer.state[param])


def test_functional_forms_check_their_arguments():
    weight = ctorch.ones(2)
    with pytest.raises(TypeError, match="once per weight"):
        optim.functional.adam([weight], [weight])
    with pytest.raises(RuntimeError, match="shape"):
        optim.functional.sgd(weight, ctorch.ones(3))
    with pytest.raises(TypeError, match="momentum"):
        optim.functional.adam(weight, weight, momentum=0.9)


def test_a_step_count_that_the_program_made_as_a_vector_is_used_in_place():
    weight, count = ctorch.zeros(2, requires_grad=True), ctorch.zeros(1)
    optimizer = ctorch.optim.Adam([weight], lr=0.5)
    optimizer.state[weight]["step"] = count
    weight.sum().backward()
    optimizer.step()
    assert count.tolist() == [1] and weight.tolist() == pytest.approx([-0.5, -0.5])
