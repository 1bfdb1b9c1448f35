"""The initialisers, and the helpers in nn.utils."""

import math

import numpy as np
import pytest
import torch
from nn_twins import assert_close, numbers

import ctorch
from ctorch import nn
from ctorch.nn import init


@pytest.mark.parametrize(
    "source",
    [
        "zeros_(x)",
        "ones_(x)",
        "constant_(x, 0.5)",
        "uniform_(x, -1, 3)",
        "normal_(x, 1, 0.5)",
        "trunc_normal_(x, std=0.02)",
        "trunc_normal_(x, 1, 2, 0, 1.5)",
        "trunc_normal_(x, 0, 1, 2.5, 3)",
        "xavier_uniform_(x, init.calculate_gain('tanh'))",
        "xavier_normal_(x)",
        "kaiming_uniform_(x, a=5**0.5)",
        "kaiming_normal_(x, mode='fan_out', nonlinearity='relu')",
        "orthogonal_(x, 2)",
    ],
)
@pytest.mark.filterwarnings("ignore:mean is more than 2 std")
def test_distribution_is_pytorchs(source):
    torch.manual_seed(0)
    quantiles = []
    for T in (ctorch, torch):
        x = T.nn.Parameter(T.empty(100, 40, 5))
        assert eval(f"init.{source}", {"init": T.nn.init, "x": x}) is x and x.is_leaf
        quantiles.append(np.quantile(x.detach().numpy(), [0.02, 0.25, 0.5, 0.75, 0.98]))
    np.testing.assert_allclose(*quantiles, rtol=0, atol=0.025 * np.ptp(quantiles[1]))


@pytest.mark.parametrize(("a", "b"), [(-0.5, 0.5), (8, math.inf)])
def test_truncated_normal_stays_within_its_bounds(a, b):
    values = init.trunc_normal_(ctorch.empty(500), a=a, b=b)
    assert a <= values.min().item() < values.max().item() <= min(b, 10)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_orthogonal_and_eye(shape):
    weight = init.orthogonal_(ctorch.empty(shape))
    assert_close(weight @ weight.T if shape[0] == 3 else weight.T @ weight, ctorch.eye(3))
    assert_close(init.eye_(weight), ctorch.eye(*shape))


def test_a_generator_leaves_the_default_stream_alone():
    stream = ctorch.get_rng_state().tolist()
    for fill in (init.kaiming_uniform_, init.xavier_normal_, init.trunc_normal_, init.orthogonal_):
        fill(ctorch.empty(2, 2), generator=ctorch.Generator())
    assert ctorch.get_rng_state().tolist() == stream


def test_old_spellings_work_and_name_the_new():
    with pytest.warns(FutureWarning, match="constant_"):
        assert init.constant(ctorch.empty(1), 2).item() == 2


def test_init_refusals():
    with pytest.raises(ValueError, match="2 dimensions"):
        init.xavier_uniform_(ctorch.empty(3))
    with pytest.raises(ValueError, match="fan_out"):
        init.kaiming_normal_(ctorch.empty(3, 3), mode="both")
    with pytest.raises(ValueError, match="leaky_relu"):
        init.calculate_gain("gelu")


def with_grads(T):
    parameters = [T.zeros(3, 4), T.zeros(5), T.zeros(2)]
    for each in parameters[:2]:
        each.grad = numbers(T, *each.shape)
    return parameters


@pytest.mark.parametrize(
    "source",
    [
        "norm_(p, 0.5)",
        "norm_(p, 99)",
        "norm_(p, 0.5, 'inf')",
        "norm_(p[0], 1, 1)",
        "value_(p, 0.3)",
    ],
)
def test_clipping(source):
    results = []
    for T in (ctorch, torch):
        p = with_grads(T)
        results.append((eval(f"T.nn.utils.clip_grad_{source}"), [each.grad for each in p]))
    assert_close(*results)


def test_clipping_reports_what_it_cannot_do():
    parameters = with_grads(ctorch)
    parameters[1].grad[0] = math.inf
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    with pytest.warns(UserWarning, match="used up"):
        assert nn.utils.clip_grad_norm_(iter([]), 1).item() == 0


def test_parameters_as_one_vector():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(ctorch.arange(6.0), layer.parameters())
    assert layer.bias.tolist() == [4, 5]
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == list(range(6))
