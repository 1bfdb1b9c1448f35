"""Module: registration, traversal, conversion, copies and the containers."""

import copy
import pickle
import weakref
from collections import OrderedDict

import pytest
import torch
from support import collector_off

import ctorch
from ctorch import nn


def tree(T):
    """Shared layers, a tied weight, both kinds of buffer and reserved names."""
    model = T.nn.Module()
    model.scale = T.nn.Parameter(T.ones(1))
    model.register_parameter("absent", None)
    model.register_buffer("count", T.tensor(3))
    model.register_buffer("cache", T.ones(2), persistent=False)
    model.first = T.nn.Linear(2, 2)
    model.body = T.nn.Sequential(T.nn.BatchNorm1d(2), model.first, T.nn.Linear(2, 2))
    model.body[2].weight = model.first.weight
    model.add_module("nothing", None)
    model.heads = T.nn.ModuleDict({"b": T.nn.ReLU(), "a": T.nn.ModuleList([T.nn.PReLU()] * 2)})
    model.listed = T.nn.ParameterList([T.ones(2, 3)])
    return model


@pytest.mark.parametrize(
    "walk",
    [
        lambda model: model.named_parameters(),
        lambda model: model.named_parameters("top", remove_duplicate=False),
        lambda model: model.named_parameters(recurse=False),
        lambda model: model.named_buffers(),
        lambda model: model.named_children(),
        lambda model: model.named_modules(),
        lambda model: model.named_modules(remove_duplicate=False),
        lambda model: model.state_dict(prefix="top.").items(),
    ],
)
def test_traversal_order(walk):
    assert [path for path, _ in walk(tree(ctorch))] == [path for path, _ in walk(tree(torch))]


def test_repr():
    assert repr(tree(ctorch)) == repr(tree(torch)).replace("torch.", "ctorch.")
    assert repr(nn.Parameter(ctorch.ones(1))) == repr(torch.nn.Parameter(torch.ones(1)))


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("model.scale = T.ones(1)", TypeError),
        ("model.scale = T.nn.ReLU()", TypeError),
        ("model.first = 3", TypeError),
        ("model.count = 3", TypeError),
        ("model.register_buffer('scale', T.ones(1))", KeyError),
        ("model.register_buffer('a.b', T.ones(1))", KeyError),
        ("model.register_parameter('', None)", KeyError),
        ("model.register_parameter('plain', T.ones(1))", TypeError),
        ("model.add_module('forward', T.nn.ReLU())", KeyError),
        ("model.add_module(1, T.nn.ReLU())", TypeError),
        ("model.unknown", AttributeError),
        ("model.get_submodule('body.7')", AttributeError),
        ("model.get_parameter('first')", AttributeError),
        ("model.train('yes')", ValueError),
        ("model.to(T.int32)", TypeError),
        ("model.body[3]", IndexError),
        ("T.nn.Sequential(T.relu)", TypeError),
        ("T.nn.Module.__new__(T.nn.Module).layer = T.nn.ReLU()", AttributeError),
        ("T.nn.Parameter(T.arange(2))", RuntimeError),
    ],
)
@pytest.mark.parametrize("T", [ctorch, torch], ids=lambda T: T.__name__)
def test_refusals(T, statement, kind):
    with pytest.raises(kind):
        exec(statement, {"T": T, "model": tree(T)})


def test_a_name_can_change_its_kind():
    model = nn.Module()
    model.x = 1
    model.x = nn.ReLU()
    model.x = nn.Parameter(ctorch.ones(1))
    assert (list(model.children()), list(model.state_dict())) == ([], ["x"])
    model.x = None
    assert model.x is None and not model.state_dict()
    del model.x
    assert not hasattr(model, "x")
    model.x = ctorch.ones(1)
    assert not model.state_dict()


def test_editing_the_tables_directly_changes_the_attributes():
    model = tree(ctorch)
    model._modules["first"] = layer = nn.Tanh()
    model._buffers.pop("count")
    assert model.first is layer and not hasattr(model, "count")
    model._modules = OrderedDict(only=layer)
    assert model.only is layer and not hasattr(model, "first")


def test_a_dropped_model_is_freed_at_once():
    with collector_off():
        model = nn.Sequential(nn.Linear(2, 2))
        model(ctorch.ones(2)).sum().backward()
        weight = weakref.ref(model[0].weight)
        del model
        assert weight() is None


def test_modes_and_freezing_are_independent_and_recursive():
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2)))
    model.eval()(ctorch.ones(2)).sum().backward()
    assert not any(each.training for each in model.modules())
    model.train()[1].requires_grad_(False)
    assert [each.requires_grad for each in model.parameters()] == [True, True, False, False]
    assert model[1][0].training and model[1][0].bias.grad.tolist() == [1, 1]
    model.zero_grad(set_to_none=False)
    assert model[1][0].bias.grad.tolist() == [0, 0]
    model.zero_grad()
    assert all(each.grad is None for each in model.parameters())


def test_apply_visits_children_first():
    seen = []
    nn.Sequential(nn.Sequential(nn.ReLU()), nn.Tanh()).apply(lambda m: seen.append(type(m)))
    assert seen == [nn.ReLU, nn.Sequential, nn.Tanh, nn.Sequential]


def test_conversion_keeps_identity_ties_and_integers(toy):
    model = tree(ctorch)
    model.first.register_buffer("cache", model.cache)
    weight = model.first.weight
    model.body(ctorch.randn(3, 2)).sum().backward()
    assert model.to(toy, ctorch.float64) is model
    assert model.first.weight is weight is model.body[2].weight
    assert model.first.cache is model.cache
    for tensor in (weight, weight.grad, model.cache):
        assert (tensor.device, tensor.dtype) == (toy, ctorch.float64)
    assert (model.count.device, model.count.dtype) == (toy, ctorch.int64)
    model.cpu().half().body(ctorch.randn(3, 2).half()).sum().backward()
    assert weight.grad.dtype is ctorch.float16


def test_building_on_meta_then_filling():
    layer = nn.Conv2d(2, 3, 2, device="meta").to_empty(device="cpu")
    layer.reset_parameters()
    layer.to(memory_format=ctorch.channels_last)
    assert layer.weight.is_contiguous(ctorch.channels_last) and layer.weight.abs().max() < 0.36


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_ties_and_share_nothing(duplicate):
    model = tree(ctorch).eval()
    model.scale.requires_grad_(False)
    twin = duplicate(model)
    assert twin.first is twin.body[1] and twin.first.weight is twin.body[2].weight
    assert type(twin.scale) is nn.Parameter and not twin.scale.requires_grad and not twin.training
    assert list(twin.state_dict()) == list(model.state_dict())
    twin.count += 1
    twin.first = nn.Tanh()
    assert model.count.item() == 3 and isinstance(model.first, nn.Linear)
    assert isinstance(twin.first, nn.Tanh) and twin.first is next(twin.children())


def test_a_copy_with_its_own_setstate_still_follows_assignments():
    class Custom(nn.Linear):
        def __setstate__(self, state):
            self.__dict__.update(state)

    twin = copy.deepcopy(Custom(2, 2))
    twin.bias = None
    assert twin.bias is None and list(twin.state_dict()) == ["weight"]


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_sequences_of_modules_behave_as_pytorchs(kind):
    texts = []
    for T in (ctorch, torch):
        layers = getattr(T.nn, kind)()
        layers.extend([T.nn.Linear(1, size) for size in range(1, 6)])
        layers.insert(1, T.nn.ReLU())
        layers[-1] = T.nn.Tanh()
        del layers[2]
        layers.append(layers.pop(0))
        texts.append(repr((layers, layers[1:3], layers + layers[:1], len(layers))))
    assert texts[0] == texts[1]


def test_sequential_with_named_layers():
    model = nn.Sequential(OrderedDict(hidden=nn.Linear(2, 3), act=nn.ReLU()))
    assert model.hidden is model[0] and list(model.state_dict()) == ["hidden.weight", "hidden.bias"]
    assert len(nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.ReLU())) == 2


def test_dict_containers():
    modules = nn.ModuleDict([("z", nn.ReLU())])
    modules.update({"a": nn.Tanh()})
    assert list(modules) == ["z", "a"] and modules.a is modules["a"] and "z" in modules
    assert isinstance(modules.pop("z"), nn.ReLU) and not hasattr(modules, "z")
    parameters = nn.ParameterDict({"z": ctorch.ones(1), "a": nn.Parameter(ctorch.ones(2))})
    assert list(parameters.state_dict()) == ["a", "z"] and parameters.z.requires_grad


def test_linear_from_tensors_shares_them_and_draws_nothing():
    weight, bias = ctorch.tensor([[1.0, 2.0]]), nn.Parameter(ctorch.tensor([3.0]))
    stream = ctorch.get_rng_state().tolist()
    layer = nn.Linear.from_tensors(weight, bias)
    assert ctorch.get_rng_state().tolist() == stream
    assert layer.bias is bias and layer.weight.data_ptr() == weight.data_ptr()
    assert layer(ctorch.ones(2)).tolist() == [6] and nn.Linear.from_tensors(weight).bias is None
    with pytest.raises(ValueError, match="bias of"):
        nn.Linear.from_tensors(weight, ctorch.ones(2))


def test_summary():
    model = nn.Sequential(nn.Embedding(1000, 2), nn.BatchNorm1d(2), nn.Linear(2, 1000, bias=False))
    model[2].weight = model[0].weight
    model[1].eval().bias.requires_grad_(False)
    lines = [" ".join(line.split()) for line in repr(ctorch.summary(model.to("meta"))).splitlines()]
    assert "1 BatchNorm1d 4 eval" in lines
    assert "1.bias [2] float32 meta 2 frozen" in lines
    assert "2.weight [1000, 2] float32 meta 2,000 shared with 0.weight" in lines
    assert lines[-1] == "2,004 parameters (2,002 trainable, 2 frozen), 5 buffer elements"
