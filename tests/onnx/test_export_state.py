"""Tensors that a model writes to, and the files of external weights."""

import json
import shutil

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


def test_state_that_cannot_be_carried_is_announced_or_refused(path):
    class Growing(nn.Module):
        seen = None

        def forward(self, x):
            self.seen = x if self.seen is None else ctorch.cat([self.seen, x])
            return self.seen.sum()

    with pytest.warns(UserWarning, match="the first call alone"):
        export(Growing(), ctorch.ones(2), path)
    with pytest.raises(ExportError, match="buffer of a fixed shape"):
        export_for_serving(Growing(), ctorch.ones(2), None, path)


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
