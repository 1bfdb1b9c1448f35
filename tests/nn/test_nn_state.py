"""State dicts, and running a module on a state that is not its own."""

import pytest
import torch
from nn_twins import assert_close

import ctorch
from ctorch import nn
from ctorch.func import FunctionalModule, functional_call


def network():
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 2))


def tied():
    model = nn.ModuleDict({"z": nn.Linear(2, 2, bias=False), "a": nn.Linear(2, 2, bias=False)})
    model.a.weight = model.z.weight
    model.forward = lambda x: model.a(model.z(x))
    return model


def values(state):
    return {path: tensor.tolist() for path, tensor in state.items()}


def test_state_dict_aliases_the_live_weights_and_loading_copies_in_place():
    model, other = network(), network()
    state = model.state_dict()
    assert not state["0.weight"].requires_grad
    assert model.state_dict(keep_vars=True)["0.weight"] is model[0].weight
    result = model.load_state_dict(other.double().state_dict())
    assert repr(result) == "<All keys matched successfully>"
    assert values(state) == values(other.state_dict())


def test_a_failed_load_names_every_mismatch_and_changes_nothing():
    model, state = network(), network().state_dict()
    before = values(model.state_dict())
    del state["1.bias"]
    state.update({"3.weight": ctorch.ones(5), "3.bias": [0, 0], "extra": ctorch.ones(1)})
    state["1.weight"] = ctorch.ones(3, device="meta")
    with pytest.raises(RuntimeError) as failure:
        model.load_state_dict(state)
    for part in ('"1.bias"', '"extra"', "size mismatch for 3.weight", "3.bias", "1.weight: cannot"):
        assert part in str(failure.value)
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict(state, strict=False)
    assert values(model.state_dict()) == before


def test_an_expanded_buffer_is_refused_before_anything_is_written():
    layer = nn.Linear(1, 1)
    layer.register_buffer("wide", ctorch.ones(1).expand(3))
    before = values(layer.state_dict())
    with pytest.raises(RuntimeError, match="wide"):
        layer.load_state_dict({path: each + 1 for path, each in layer.state_dict().items()})
    assert values(layer.state_dict()) == before


def test_a_lenient_load_reports_what_it_skipped():
    layer = nn.Linear(1, 1)
    result = layer.load_state_dict({"bias": ctorch.ones(1), "x": ctorch.ones(1)}, strict=False)
    assert tuple(result) == (["weight"], ["x"]) and layer.bias.item() == 1


def test_loading_the_modules_own_tensors_under_other_paths():
    norm = nn.LayerNorm(1)
    norm.load_state_dict({"weight": norm.bias, "bias": norm.weight})
    assert (norm.weight.item(), norm.bias.item()) == (0, 1)


def test_weights_from_before_the_batch_count_still_load():
    state = nn.BatchNorm2d(2).state_dict()
    del state["num_batches_tracked"]
    assert not any(nn.BatchNorm2d(2).load_state_dict(dict(state)))
    assert nn.BatchNorm2d(2).load_state_dict(state).missing_keys == ["num_batches_tracked"]


def test_extra_state_travels_with_the_tensors():
    class Labelled(nn.Module):
        def get_extra_state(self):
            return {"label": self.label}

        def set_extra_state(self, state):
            self.label = state["label"]

    source, target = nn.Sequential(Labelled()), nn.Sequential(Labelled())
    source[0].label = "cat"
    target.load_state_dict(source.state_dict())
    assert target[0].label == "cat"
    with pytest.raises(RuntimeError, match=r"0\._extra_state"):
        target.load_state_dict({})


def test_assign_fills_a_model_built_on_meta():
    model, state = network().to("meta"), network().state_dict()
    model[0].requires_grad_(False)
    model.load_state_dict(state, assign=True)
    assert model[3].weight.data_ptr() == state["3.weight"].data_ptr()
    assert model[3].weight.requires_grad and not model[0].weight.requires_grad


def test_any_path_of_a_shared_weight_loads_it():
    model = tied()
    assert model.state_aliases() == {"z.weight": "a.weight"}
    assert list(model.state_dict()) == ["z.weight", "a.weight"]
    for value, path in enumerate(model.state_dict()):
        model.load_state_dict({path: ctorch.full((2, 2), value)})
        assert model.a.weight[0, 0].item() == value


def test_functional_call_follows_ties():
    model, x = tied(), ctorch.ones(2)
    own, weight = model.a.weight, (3 * ctorch.eye(2)).requires_grad_()
    output = functional_call(model, {"a.weight": weight}, x, strict=True)
    assert output.tolist() == [9, 9] and ctorch.grad(output.sum(), [weight, own])[1] is None
    assert_close(functional_call(model, {"a.weight": weight}, x, tie_weights=False), 3 * model.z(x))
    with pytest.raises(ValueError, match="tied"):
        functional_call(model, {"a.weight": weight, "z.weight": weight + 1}, x)


def test_functional_call_restores_the_module_after_a_failure():
    layer = nn.Linear(2, 2)
    own = layer.weight
    for state, options, cause in [
        ({"weight": ctorch.ones(2, 3)}, {}, "cannot be multiplied"),
        ({"wieght": own}, {}, "wieght"),
        ({"weight": own + 1}, {"strict": True}, "bias"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            functional_call(layer, state, ctorch.ones(2), **options)
        assert layer.weight is own


def test_functional_call_updates_the_given_buffers():
    norm, buffers = nn.BatchNorm1d(1), {"running_mean": ctorch.zeros(1)}
    functional_call(norm, ({}, buffers), ctorch.full((2, 1), 5.0))
    assert (buffers["running_mean"].item(), norm.running_mean.item()) == (0.5, 0)


def test_a_functional_module_is_pure():
    model, x = network(), ctorch.randn(8, 2)
    functional = FunctionalModule(model)
    state = functional.state()
    before = values(model.state_dict()), values(state.buffers), ctorch.get_rng_state().tolist()

    def call(seed):
        return functional.call(state, ctorch.random.key(seed), lambda model: model(x))

    (output, buffers), (again, _), (other, _) = call(1), call(1), call(2)
    assert ctorch.equal(output, again) and not ctorch.equal(output, other)
    assert buffers["1.num_batches_tracked"].item() == 1 and buffers["1.running_mean"].any()
    output.sum().backward()
    assert all(each.grad is not None for each in state.parameters.values())
    assert all(each.grad is None for each in model.parameters())
    state.parameters["0.bias"].detach().zero_()
    after = values(model.state_dict()), values(state.buffers), ctorch.get_rng_state().tolist()
    assert after == before


@pytest.mark.parametrize("T", [ctorch, torch])
def test_an_assigned_buffer_is_registered(T):
    layer = T.nn.Module()
    layer.kept = T.nn.Buffer(T.ones(1))
    layer.cache = T.nn.Buffer(T.ones(1), persistent=False)
    layer.cache = layer.cache + 1
    assert list(layer.state_dict()) == ["kept"]
    assert [each.dtype for each in layer.double().buffers()] == [T.float64] * 2


@pytest.mark.parametrize("T", [ctorch, torch])
def test_hooks_translate_a_state_both_ways(T):
    def to_old(module, state, prefix, metadata):
        state[prefix + "gamma"] = state.pop(prefix + "weight")

    def from_old(module, state, prefix, *rest):
        state[prefix + "weight"] = state.pop(prefix + "gamma") + 1

    def excuse(module, keys):
        seen.append(module[0].weight.item())
        keys.unexpected_keys.remove("note")

    seen, model = [], T.nn.Sequential(T.nn.LayerNorm(1))
    model[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: seen.append(prefix))
    model[0].register_state_dict_post_hook(to_old)
    model[0].register_load_state_dict_pre_hook(from_old)
    model.register_load_state_dict_post_hook(excuse)
    state = model.state_dict() | {"note": None}
    assert not any(model.load_state_dict(state))
    assert list(state) == ["0.bias", "0.gamma", "note"] and seen == ["0.", 2]


def doubling(T):
    class Doubling(T.nn.LayerNorm):
        def _load_from_state_dict(self, state, prefix, *rest):
            state.pop(prefix + "obsolete", None)
            super()._load_from_state_dict(state, prefix, *rest)
            self.weight.data *= 2

    return T.nn.Sequential(Doubling(1), T.nn.LayerNorm(1))


@pytest.mark.parametrize("T", [ctorch, torch])
def test_a_layer_may_load_itself(T):
    model = doubling(T)
    model.load_state_dict({path: T.full((1,), 3) for path in [*model.state_dict(), "0.obsolete"]})
    assert [each.item() for each in model.parameters()] == [6, 3, 3, 3]


@pytest.mark.parametrize("assign", [False, True])
def test_a_failed_load_is_undone_also_when_code_has_seen_it(assign):
    model = doubling(ctorch)
    before = values(model.state_dict())
    for _ in range(2):
        with pytest.raises(RuntimeError, match='"stray"'):
            model.load_state_dict(
                {path: ctorch.ones(1) * 3 for path in [*before, "stray"]}, assign=assign
            )
        assert values(model.state_dict()) == before
        model.register_load_state_dict_post_hook(lambda module, keys: None)
