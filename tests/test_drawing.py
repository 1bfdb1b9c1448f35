"""Pictures, and the summary of a model on an example input."""

import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import needs_system

import ctorch
from ctorch import nn
from ctorch.dispatch import registry
from ctorch.plan import Graph, ops, tensor_spec


@pytest.fixture(autouse=True)
def _without_compiling():
    with registry.without("cpu_numba"):
        yield


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True))
        self.register_buffer("calls", ctorch.zeros(()))

    def forward(self, x, noisy=False):
        if noisy:
            self.calls += ctorch.rand(())
        return x + self.body(x)


def arrows(picture):
    titles = dict(re.findall(r'(n\d+) \[label="([^"\\]*)', picture))
    return {f"{titles[a]} > {titles[b]}" for a, b in re.findall(r"(n\d+) -> (n\d+)", picture)}


def test_a_model_is_drawn_through_its_writes_or_down_to_a_depth():
    model, x = Residual(), ctorch.ones(2, 4)
    ends = {"input > add", "add > output"}
    inside = {"input > linear", "linear > relu", "linear > copy_", "relu > copy_", "copy_ > add"}
    assert arrows(ctorch.draw(model, x)) == ends | inside
    body = {"input > body (Sequential)", "body (Sequential) > add"}
    assert arrows(ctorch.draw(model, x=x, depth=1)) == ends | body


def test_a_tensors_graph_is_drawn():
    x = ctorch.ones(2, requires_grad=True)
    picture = ctorch.draw(x.exp()[0])
    assert {"leaf > ExpBackward0", "ExpBackward0 > SelectBackward0"} < arrows(picture)
    assert "saves [2]" in picture
    with pytest.raises(RuntimeError, match="no graph"):
        ctorch.draw(x.detach())
    with pytest.raises(TypeError, match="example input"):
        ctorch.draw(Residual())


def test_each_kind_of_plan_is_drawn():
    x, graph = ctorch.ones(2), Graph()
    plan = graph.compile(graph.call(ops.tanh, graph.input(tensor_spec(x))))
    compiled = [ctorch.compile(nn.Tanh(), static=static) for static in (False, True)]
    for each in compiled:
        with pytest.raises(RuntimeError, match="call it first"):
            ctorch.draw(each)
        each(x)
    for each in (plan, plan.prepare(), *compiled):
        assert arrows(ctorch.draw(each)) == {"input > tanh", "tanh > output"}


@needs_system("graphviz", "dot")
def test_a_notebook_shows_names_as_they_are():
    name = 'a"} \\N &lt; <é>'
    svg = ctorch.draw(nn.Sequential(nn.Identity()).append(named(name)), ctorch.ones(1))._repr_svg_()
    assert f"1.{name} (Tanh)" in ElementTree.fromstring(svg).itertext()


def named(name):
    model = nn.Sequential()
    model.add_module(name, nn.Tanh())
    return model


def test_a_summary_shows_shapes_and_counts_and_changes_nothing():
    model, state = Residual(), ctorch.get_rng_state()
    model.body[1].eval()
    text = ctorch.summary(model, ctorch.ones(2, 4), noisy=True)
    assert "body.0 Linear 20 [2, 4] 1 64 train" in [" ".join(x.split()) for x in text.splitlines()]
    assert [each.training for each in model.modules()] == [True, True, True, False]
    assert model.calls.item() == 0 and ctorch.equal(state, ctorch.get_rng_state())
    assert not model._forward_hooks


def test_a_summary_counts_recurrences_and_lazy_layers():
    on_meta = nn.LSTM(3, 5).to("meta"), ctorch.empty(7, 2, 3, device="meta")
    assert ctorch.summary(*on_meta).endswith(f" {2 * 7 * 2 * 20 * (3 + 5):,} FLOPs")
    assert ctorch.summary(nn.LazyLinear(2), ctorch.ones(1, 3)).endswith(" 1 ops, 12 FLOPs")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lazy, self.position = nn.Embedding(2, 3, max_norm=0.1), nn.LazyLinear(2), 0
        for name in ("written", "rebound", "through_data", "given_data"):
            self.register_buffer(name, ctorch.zeros(1))
        self.register_buffer("cache", None)

    def forward(self, x):
        self.written[0] += random.random() + np.random.rand()
        self.through_data.data.add_(1)
        self.given_data.data = self.given_data + 1
        self.rebound, self.cache, self.position = self.rebound + 1, x, self.position + 1
        return self.lazy(x.relu_() + self.table(ctorch.arange(2)))


@pytest.mark.parametrize("look", [ctorch.summary, ctorch.draw])
def test_looking_leaves_the_model_and_the_example_as_they_were(look):
    model, x = Stateful(), -ctorch.ones(2, 3)
    weight = model.table.weight
    values, loss = weight.tolist(), (weight * weight).sum()
    look(model, x)
    draws = random.getstate(), np.random.get_state()[2]
    look(model, x)
    assert draws == (random.getstate(), np.random.get_state()[2])
    assert [each.item() for each in model.buffers()] == [0] * 4 and model.position == 0
    assert weight.tolist() == values and x.sum() == -6 and model.lazy.in_features == 3
    loss.backward()


@needs_system("graphviz", "dot")
def test_a_very_long_name_is_cut_short():
    model = nn.Sequential()
    model.add_module("&" * 20_000, nn.ReLU())
    assert "&amp;..." in ctorch.draw(model, ctorch.ones(1))._repr_svg_()
