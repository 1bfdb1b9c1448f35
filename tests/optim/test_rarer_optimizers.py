"""The optimizers that are written in plain ops, and LBFGS, against PyTorch's trajectories."""

import inspect
import io

import numpy as np
import pytest
import torch

import ctorch

DECAYING = {"weight_decay": 0.1, "maximize": True}
CASES = [
    ("Adamax", DECAYING),
    ("NAdam", DECAYING),
    ("NAdam", {"decoupled_weight_decay": True, "weight_decay": 0.1, "momentum_decay": 0.5}),
    ("RAdam", {"betas": (0.8, 0.9), **DECAYING}),
    ("RAdam", {"betas": (0.9, 0.99999), "lr": 0.5}),
    ("ASGD", {"t0": 3, "lambd": 0.1, **DECAYING}),
    ("Rprop", {"step_sizes": (0.004, 0.015)}),
    ("Adafactor", {"lr": 0.5, **DECAYING}),
    ("Muon", {}),
    ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}),
]
each_case = pytest.mark.parametrize(("name", "options"), CASES)


def build(T, name, options, dtype="float32"):
    shapes = [(3, 4), (5, 2)] if name == "Muon" else [(2, 3, 4), (4,), ()]
    random = np.random.default_rng(0)
    params = [T.tensor(random.normal(size=each)).to(getattr(T, dtype)) for each in shapes]
    return params, getattr(T.optim, name)([each.requires_grad_() for each in params], **options)


def train(T, params, optimizer, steps, step=None):
    for count in steps:
        random = np.random.default_rng(count)
        for param in params:
            parts = random.normal(size=(2, *param.shape))
            values = parts[0] + 1j * parts[1] if param.is_complex() else parts[0]
            param.grad = T.tensor(np.asarray(values)).to(param.dtype)
        (step or optimizer.step)()
        optimizer.param_groups[0]["lr"] *= 0.9
    return np.concatenate([np.ravel(each.tolist()) for each in params])


def tolerance(name):
    return 2e-4 if name == "Muon" else 3e-6  # Muon iterates in bfloat16


@each_case
def test_follows_pytorch_with_its_signature_and_state(name, options):
    runs = []
    for T in (ctorch, torch):
        params, optimizer = build(T, name, options)
        values, saved = train(T, params, optimizer, range(9)), optimizer.state_dict()
        slots = [[(k, tuple(v.shape)) for k, v in own.items()] for own in saved["state"].values()]
        arguments = inspect.signature(type(optimizer)).parameters.values()
        signature = [(each.name, each.kind, each.default) for each in arguments]
        runs.append((values, slots, saved["param_groups"], signature))
    np.testing.assert_allclose(runs[0][0], runs[1][0], 0, tolerance(name))
    assert runs[0][1:] == runs[1][1:]


@pytest.mark.parametrize("name", ["Adamax", "NAdam", "RAdam", "ASGD", "Rprop"])
def test_complex_parameters_follow_pytorch(name):
    ours, theirs = (train(T, *build(T, name, {}, "complex64"), range(7)) for T in (ctorch, torch))
    np.testing.assert_allclose(ours, theirs, 0, 3e-6)


@each_case
def test_a_saved_run_goes_on_exactly(name, options):
    (params, optimizer), (twins, resumed) = (build(ctorch, name, options, "bfloat16") for _ in "ab")
    train(ctorch, params, optimizer, range(3))
    file = io.BytesIO()
    ctorch.save(optimizer.state_dict(), file)
    resumed.load_state_dict(ctorch.load(io.BytesIO(file.getvalue())))
    for twin, param in zip(twins, params, strict=True):
        twin.data = param.detach().clone()
    expected = train(ctorch, params, optimizer, range(3, 6))
    np.testing.assert_array_equal(train(ctorch, twins, resumed, range(3, 6)), expected)


@pytest.mark.parametrize(("name", "options"), dict(CASES).items())
def test_a_compiled_step_is_the_eager_one(name, options):
    params, optimizer = build(ctorch, name, options)
    compiled = train(ctorch, params, optimizer, range(7), ctorch.compile(optimizer.step))
    expected = train(ctorch, *build(ctorch, name, options), range(7))
    np.testing.assert_allclose(compiled, expected, 0, tolerance(name))


@pytest.mark.parametrize("name", dict(CASES))
def test_an_overflow_changes_nothing(name):
    params, optimizer = build(ctorch, name, {})
    before, scaler = train(ctorch, params, optimizer, range(2)), ctorch.GradScaler()
    scaler.scale(sum(each.sum() for each in params) * np.inf).backward()
    scaler.step(optimizer)
    np.testing.assert_array_equal(train(ctorch, params, optimizer, []), before)
    assert all(each.isfinite().all() for own in optimizer.state.values() for each in own.values())


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("compiled", [{}, {"static": False}, {"static": True}])
def test_sparse_adam_moves_exactly_the_rows_in_use(set_to_none, compiled):
    def run(T):
        table = T.nn.Embedding.from_pretrained(T.arange(8.0).view(4, 2), False, sparse=True)
        optimizer = T.optim.SparseAdam(table.parameters(), 0.1)

        def step(rows, weights):
            optimizer.zero_grad(set_to_none)
            (table(rows[:2]).sin() * weights[0]).sum().backward()
            (table(rows[2:]) * weights[1] - table(rows[2:]) * weights[2]).sum().backward()
            optimizer.step()

        step = ctorch.compile(step, **compiled) if compiled and T is ctorch else step
        for rows, weights in [
            ([0, 1, 3], [1.0, 2.0, 1.0]),
            ([2, 2, 0], [1.0, 1.0, 1.0]),  # the gradients of row 0 cancel
            ([1, 1, 2], [0.0, 0.0, 0.0]),
            ([0, 0, 0], [1.0, 0.0, 0.0]),
        ] * 2:
            step(T.tensor(rows), T.tensor(weights))
        return table.weight.tolist()

    np.testing.assert_allclose(run(ctorch), run(torch), 0, 1e-6)


def descend_valley(T, steps, saved=None, **options):
    point = T.tensor([-1.2, 1.0, 0.7, -0.4], dtype=T.float64, requires_grad=True)
    optimizer, losses = T.optim.LBFGS([point, T.zeros(2).double().requires_grad_()], **options), []
    if saved:
        point.data = saved["point"]
        optimizer.load_state_dict(saved["optimizer"])

    def closure():
        optimizer.zero_grad()
        loss = (100 * (point[1:] - point[:-1] ** 2) ** 2 + (1 - point[:-1]) ** 2).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return losses, {"point": point.detach(), "optimizer": optimizer.state_dict()}


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize("lr", [0.01, 1, 30])
def test_lbfgs_tries_the_points_that_pytorch_tries(search, lr):
    options = {"lr": lr if search else lr / 40, "max_iter": 6, "history_size": 4}
    ours, theirs = (descend_valley(T, 3, line_search_fn=search, **options) for T in (ctorch, torch))
    np.testing.assert_allclose(ours[0], theirs[0], 1e-6)


def test_lbfgs_continues_a_run_that_pytorch_began():
    options = {"max_iter": 5, "line_search_fn": "strong_wolfe"}
    begun, saved = descend_valley(torch, 1, **options)
    file = io.BytesIO()
    torch.save(saved, file)
    rest = descend_valley(ctorch, 1, ctorch.load(io.BytesIO(file.getvalue())))[0]
    np.testing.assert_allclose(begun + rest, descend_valley(torch, 2, **options)[0], 1e-6)


def test_adagrad_without_eps_refuses_a_sparse_embedding():
    table = ctorch.nn.Embedding(3, 2, sparse=True)
    optimizer = ctorch.optim.Adagrad(table.parameters(), eps=0)
    table(ctorch.tensor([1])).sum().backward()
    with pytest.raises(ValueError, match="leave eps positive"):
        optimizer.step()
    assert table.weight.isfinite().all()
