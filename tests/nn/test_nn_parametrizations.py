"""Weight and spectral normalisation and parametrizations, against PyTorch's."""

import copy
import io

import numpy as np
import pytest
import torch
from nn_twins import assert_close, numbers, twins, with_gradients

import ctorch
from ctorch import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
each_framework = pytest.mark.parametrize("T", [ctorch, torch])

NORMALISED = [
    f"nn.utils.{style}{call}"
    for style in ("", "parametrizations.")
    for call in (
        "weight_norm(nn.Conv1d(4, 2, 3))",
        "weight_norm(nn.Linear(6, 2), dim=None)",
        "weight_norm(nn.GRU(6, 2), 'weight_hh_l0', 1)",
        "spectral_norm(nn.ConvTranspose1d(4, 2, 3))",
        "spectral_norm(nn.Linear(6, 3), n_power_iterations=2)",
    )
]


def built(source):
    return twins(lambda T: eval(source, {"nn": T.nn}))


def twice(T, layer):
    """Two calls before one backward pass, as a discriminator gets."""
    outputs = [layer(numbers(T, 3, 4, 6, seed=seed)) for seed in (0, 1)]
    return with_gradients(T, outputs, layer.parameters()), layer.state_dict()


@pytest.mark.parametrize("source", NORMALISED)
def test_a_normalised_layer_matches_and_can_be_copied(source):
    ours, theirs = built(source)
    assert list(ours.state_dict()) == list(theirs.state_dict()) and repr(ours) == repr(theirs)
    ours = copy.deepcopy(ours)
    for training in (True, True, False):
        assert_close(twice(ctorch, ours.train(training)), twice(torch, theirs.train(training)))


@pytest.mark.parametrize("source", NORMALISED[3::5] + NORMALISED[::5])
def test_a_normalised_layer_can_be_compiled(source):
    layer = built(source)[0]
    twin = ctorch.compile(copy.deepcopy(layer), backend="eager")
    for _ in range(2):
        assert_close(twice(ctorch, twin)[0], twice(ctorch, layer)[0])


@pytest.mark.parametrize("kind", ["weight", "spectral"])
def test_removing_a_hook_keeps_the_weight(kind):
    results = []
    layers = built(f"nn.utils.{kind}_norm(nn.Linear(6, 3))")
    for T, layer in zip((ctorch, torch), layers, strict=True):
        with pytest.raises(RuntimeError):
            getattr(T.nn.utils, f"{kind}_norm")(layer)
        remove = getattr(T.nn.utils, f"remove_{kind}_norm")
        assert list(remove(layer).state_dict()) == ["bias", "weight"]
        results.append(twice(T, layer))
        with pytest.raises(ValueError, match="weight"):
            remove(layer)
    assert_close(*results)


@pytest.mark.parametrize("source", NORMALISED[0:4:3])
def test_a_layer_with_a_hook_is_saved_whole(source):
    layer, file = built(source)[0], io.BytesIO()
    twice(ctorch, layer)
    ctorch.save(layer, file)
    file.seek(0)
    assert_close(twice(ctorch, ctorch.load(file, weights_only=False)), twice(ctorch, layer))


@pytest.mark.parametrize("trivialization", [True, False])
@pytest.mark.parametrize("kind", ["matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
def test_orthogonal_weights_start_and_load_as_pytorchs_do(shape, kind, trivialization):
    def made(T):
        layer = T.nn.Linear(*shape, bias=False)
        layer.weight.data = (
            T.arange(1, layer.weight.numel() + 1).double().square().sin().view(shape[::-1])
        )
        orthogonal = T.nn.utils.parametrizations.orthogonal
        return orthogonal(layer, orthogonal_map=kind, use_trivialization=trivialization)

    ours, theirs = made(ctorch), made(torch)
    np.testing.assert_allclose(ours.weight.detach(), theirs.weight.detach(), atol=1e-5)
    theirs.weight.sum().backward()
    torch.optim.SGD(theirs.parameters(), 0.3).step()
    ours.load_state_dict({k: ctorch.tensor(v.numpy()) for k, v in theirs.state_dict().items()})
    np.testing.assert_allclose(ours.weight.detach(), theirs.weight.detach(), atol=1e-5)


def test_the_newer_weight_norm_loads_the_older_state():
    older, newer = (built(source)[0] for source in NORMALISED[::5])
    older.weight_g.data += 1
    newer.load_state_dict(older.state_dict())
    assert_close(twice(ctorch, newer)[0], twice(ctorch, older)[0])
    with pytest.raises(RuntimeError, match="state_dict"):
        ctorch.save(newer, io.BytesIO())


def doubled(T):
    class Doubled(T.nn.Module):
        calls = 0

        def forward(self, value):
            self.calls += 1
            return 2 * value

        def right_inverse(self, value):
            return value / 2

    return Doubled()


@each_framework
@pytest.mark.parametrize(("leave", "expected"), [(True, 8), (False, 2)])
def test_the_life_of_a_parametrization(T, leave, expected):
    parametrize, layer, first = T.nn.utils.parametrize, T.nn.LayerNorm(1), doubled(T)
    weight = layer.weight
    parametrize.register_parametrization(layer, "weight", first)
    assert layer.parametrizations.weight.original is weight and isinstance(layer, T.nn.LayerNorm)
    assert (layer.weight.item(), weight.item()) == (1, 0.5)
    parametrize.register_parametrization(layer, "weight", doubled(T))
    layer.weight = T.full((1,), 8.0)
    first.calls = 0
    with parametrize.cached():
        assert layer.weight is layer.weight and first.calls == 1
    assert parametrize.is_parametrized(layer) and not parametrize.is_parametrized(layer, "bias")
    parametrize.remove_parametrizations(layer, "weight", leave)
    assert type(layer) is T.nn.LayerNorm and layer.weight is weight and weight.item() == expected


@each_framework
def test_a_parametrization_that_does_not_fit_changes_nothing(T):
    layer, register = T.nn.Linear(2, 2), T.nn.utils.parametrize.register_parametrization
    for name in ("weight", "absent", "in_features"):
        with pytest.raises(ValueError, match=r"(?i)paramet"):
            register(layer, name, T.nn.Flatten(0))
    assert type(layer) is T.nn.Linear and list(layer.state_dict()) == ["weight", "bias"]
    with pytest.raises(RuntimeError, match="right_inverse"):
        register(layer, "bias", T.nn.ReLU()).bias = T.ones(2)


def test_a_copy_is_parametrized_on_its_own():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    twin = nn.utils.parametrize.remove_parametrizations(copy.deepcopy(layer), "weight")
    assert_close(twin.weight, layer.weight)
