"""Tensors that a model writes to, and the files of external weights."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from export_support import assert_matches, in_onnx_runtime, onnxruntime

import ctorch
from ctorch import nn
from ctorch.onnx import ExportError, _writing, export
from ctorch.onnx._export import export_for_serving


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def metadata(path):
    return {each.key: json.loads(each.value) for each in onnx.load(path).metadata_props}


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", ctorch.ones(300))
        self.previous, self.unread = ctorch.zeros(300), ctorch.zeros(300)

    def forward(self, x):
        self.total += x.sum(0)
        previous, self.previous, self.unread = self.previous, x[-1], x[0]
        return self.total * 2, previous


@pytest.mark.parametrize("external_data", [False, True])
def test_state_that_is_fed_back_follows_the_model(external_data, path):
    model, options = Running(), {"dynamic_batch": True, "external_data": external_data}
    export(model, ctorch.ones(2, 300), path, stateful=True, **options)
    state = metadata(path)["ctorch.state"]
    assert state == {"total.next": "total", "previous.next": "previous"}
    session, carried = onnxruntime.InferenceSession(path), {}
    for rows in 1, 3, 2:
        x = ctorch.randn(rows, 300)
        found = session.run(["output_0", "output_1", *state], {"x": x.numpy(), **carried})
        np.testing.assert_allclose(found[:2], [each.numpy() for each in model(x)], atol=1e-5)
        carried = dict(zip(state.values(), found[2:], strict=True))


def test_a_served_write_to_an_argument_is_an_output(path):
    def step(cache, value):
        cache[1] = value[0]

    export_for_serving(step, (ctorch.zeros(3), ctorch.ones(1)), None, path)
    assert metadata(path) == {"ctorch.writes": {"cache.next": "cache"}}
    assert in_onnx_runtime(path, [ctorch.zeros(3), ctorch.ones(1)])[0].tolist() == [0, 1, 0]


def test_state_that_cannot_be_carried_is_refused(path):
    class Growing(nn.Module):
        seen = None

        def forward(self, x):
            self.seen = x if self.seen is None else ctorch.cat([self.seen, x])
            return self.seen.sum()

    with pytest.raises(ExportError, match="right only once"):
        export(Growing(), ctorch.ones(2), path)
    assert not path.exists()
    with pytest.raises(ExportError, match="buffer of a fixed shape"):
        export_for_serving(Growing(), ctorch.ones(2), None, path)


class Stepping(nn.Module):
    """Has a buffer that is proper state, beside whatever `step` keeps."""

    position = 0

    def __init__(self, step):
        super().__init__()
        self.step, self.clock, self.seen = step, SimpleNamespace(time=0.0), []
        self.first = self.second = ctorch.zeros(2)
        self.register_buffer("cache", ctorch.zeros(8))

    def forward(self, x):
        self.cache[:2] += x
        result = self.step(self, x) + self.cache.sum()
        self.position += 2
        self.clock.time += 0.5
        return result


def appending(self, x):
    self.seen.append(x)
    return sum(self.seen)


def parting(self, x):
    self.first, self.second = self.first + x, self.second - x
    return self.first * self.second


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, x: self.cache[self.position : self.position + 2], "number position"),
        (lambda self, x: x if self.position < 100 else -x, "number position"),
        (lambda self, x: x * self.clock.time, r"number clock\.time"),
        (appending, "did not hold before"),
        (parting, "in two places"),
    ],
)
def test_what_is_kept_beside_state_is_refused(step, message, path):
    model = Stepping(step)
    with pytest.raises(ExportError, match=message):
        export_for_serving(model, ctorch.ones(2), None, path)
    assert (model.position, model.clock.time, model.seen) == (0, 0, [])


def test_a_counter_that_changes_no_result_is_allowed(path):
    export_for_serving(Stepping(lambda self, x: x), ctorch.ones(2), None, path)
    assert metadata(path) == {"ctorch.state": {"cache.next": "cache"}}


def by_rows(cache, positions, values):
    cache = cache.clone()
    cache[ctorch.arange(len(cache))[:, None], positions] = values
    return cache


def by_dim(cache, positions, values):
    return cache.index_copy(1, positions, values)


@pytest.mark.parametrize("write", [by_rows, by_dim])
def test_a_cache_is_written_at_any_batch_and_length_and_never_transposed(write, path):
    def inputs(batch, length):
        positions = ctorch.randperm(9)[:length]
        return ctorch.randn(batch, 9, 4), positions, ctorch.randn(batch, length, 4)

    axes = {"cache": {0: "b"}, "positions": {0: "n"}, "values": {0: "b", 1: "n"}}
    export(write, inputs(2, 3), path, dynamic_axes=axes)
    for sizes in (1, 1), (3, 1), (1, 5), (2, 2):
        assert_matches(path, write, inputs(*sizes))
    nodes = onnx.load(path).graph.node
    (scatter,) = (node for node in nodes if node.op_type == "ScatterND")
    assert (scatter.input[0], scatter.output[0]) == ("cache", "output")


def exported_layer(path):
    layer = nn.Linear(40, 40)
    export(layer, ctorch.ones(40), path, external_data=True)
    return layer


@pytest.mark.parametrize("keep", [shutil.copy, shutil.move])
def test_a_kept_model_keeps_its_weights(keep, path):
    earlier = exported_layer(path)
    keep(path, path.with_name("backup"))
    exported_layer(path)
    latest = exported_layer(path)
    assert len(list(path.parent.glob("*.data"))) == 2
    assert_matches(path.with_name("backup"), earlier, [ctorch.ones(40)], [in_onnx_runtime])
    assert_matches(path, latest, [ctorch.ones(40)], [in_onnx_runtime])


def test_an_export_spares_the_weights_of_one_in_progress(path, monkeypatch):
    def interrupted(*arguments):
        monkeypatch.undo()
        model = _writing._referring(*arguments)
        exported_layer(path)
        return model

    monkeypatch.setattr(_writing, "_referring", interrupted)
    layer = exported_layer(path)
    assert len(list(path.parent.iterdir())) == 2
    assert_matches(path, layer, [ctorch.ones(40)], [in_onnx_runtime])


@pytest.mark.parametrize("private", ["*.onnx", "*.data"])
def test_private_weights_stay_private(private, path):
    exported_layer(path)
    next(path.parent.glob(private)).chmod(0o600)
    exported_layer(path)
    assert [each.stat().st_mode & 0o777 for each in path.parent.glob("*.data")] == [0o600]
