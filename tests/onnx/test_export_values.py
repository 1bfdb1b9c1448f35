"""Values that runtimes would get wrong if an op were written as its namesake."""

import numpy as np
import onnx
import pytest
from export_support import BOTH, assert_matches, in_onnx_runtime, onnxruntime, op_types

import ctorch
from ctorch import nn
from ctorch.nn import functional as F
from ctorch.onnx import ExportError, export

TINY = ctorch.logspace(-30, -0.1, 300)
BOTH_SIGNS = ctorch.cat([TINY, -TINY])
TAIL = ctorch.linspace(-80, 30, 500)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(
    ("function", "x"),
    [
        *((each, BOTH_SIGNS) for each in (ctorch.log1p, ctorch.expm1, F.elu, F.selu)),
        *((each, BOTH_SIGNS) for each in (ctorch.sinh, ctorch.asinh, ctorch.atanh, ctorch.tanh)),
        *((each, BOTH_SIGNS) for each in (ctorch.erf, ctorch.erfinv, ctorch.atan, ctorch.asin)),
        *((each, TAIL) for each in (F.softplus, F.logsigmoid, ctorch.sigmoid, F.mish)),
        (F.logsigmoid, -TAIL),
        (ctorch.erfc, ctorch.linspace(-3, 8, 100)),
        (lambda x: ctorch.logaddexp(x, x * 0), TAIL),
        (lambda x: x.softmax(0), TAIL[:300]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_small_results_keep_their_digits(function, x, path):
    export(function, x, path)
    assert_matches(path, function, [x], rtol=3e-5, atol=0)


def test_log1p_and_expm1_in_float64(path):
    def model(x):
        return x.log1p(), x.expm1()

    export(model, BOTH_SIGNS.double(), path)
    assert_matches(path, model, [BOTH_SIGNS.double()], [in_onnx_runtime], rtol=1e-14, atol=0)


@pytest.mark.parametrize("run", BOTH)
def test_draws_are_independent(run, path):
    def model(x):
        normals = [ctorch.randn_like(x), ctorch.randn_like(x), ctorch.randn(5001)[:5000]]
        return ctorch.stack([*normals, ctorch.rand_like(x), ctorch.rand_like(x), F.dropout(x)])

    export(model, ctorch.ones(5000), path)
    (draws,) = run(path, [ctorch.ones(5000)])
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(6), atol=0.08)


def test_added_updates_all_arrive_on_several_threads(path):
    def model(values, index):
        grid = ctorch.zeros(2, 4, 16).index_put((index % 2, index - 4), values, accumulate=True)
        return ctorch.zeros(4, 16).index_add(0, index, values), grid

    inputs = ctorch.ones(20_000, 16), ctorch.arange(20_000) % 4
    export(model, inputs, path)
    assert "ScatterND" not in op_types(path)  # the race in it shows only now and then
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    feed = {"values": inputs[0].numpy(), "index": inputs[1].numpy()}
    assert (onnxruntime.InferenceSession(path, options).run(None, feed)[0] == 5000).all()
    assert_matches(path, model, inputs)


@pytest.mark.parametrize(
    "model",
    [
        nn.Embedding(4, 2),
        lambda index: ctorch.ones(4).index_select(0, index),
        lambda index: ctorch.ones(4).gather(0, index),
        lambda index: ctorch.ones(4).scatter_add(0, index, ctorch.ones(1)),
        lambda index: ctorch.ones(4).index_add(0, index, ctorch.ones(1)),
    ],
)
def test_a_negative_index_fails_where_it_does_in_eager_code(model, path):
    export(model, ctorch.tensor([0]), path)
    with pytest.raises(Exception, match=r"(?i)out of (data bounds|range)"):
        in_onnx_runtime(path, [ctorch.tensor([-1])])


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_resizing_picks_the_very_same_pixels(mode, path):
    def model(x):
        return [F.interpolate(x, size, mode=mode) for size in (7, 30, 49, 82)]

    export(model, ctorch.ones(1, 1, 8), path, dynamic_axes={"x": [2]})
    for length in 2, 6, 14, 21, 26, 70:
        assert_matches(path, model, [ctorch.arange(float(length)).view(1, 1, -1)])


@pytest.mark.parametrize(("bits", "code"), [(8, onnx.TensorProto.INT8), (4, onnx.TensorProto.INT4)])
def test_quantised_weights_stay_small_and_tied(bits, code, path):
    model = nn.Sequential(nn.Embedding(96, 64), nn.Linear(64, 64), nn.Linear(64, 96, bias=False))
    model[2].weight = model[0].weight
    model, tokens = ctorch.quantize(model, bits=bits, group_size=32), ctorch.randint(96, (2, 5))
    export(model, tokens, path, dynamic_axes={"input": [0, 1]})
    stored = [each for each in onnx.load(path).graph.initializer if np.prod(each.dims) > 1000]
    assert [each.data_type for each in stored] == [code, code]
    assert_matches(path, model, [tokens[:1]], rtol=1e-4)
    if bits == 4:
        with pytest.raises(ExportError, match="4-bit weights need opset 21"):
            export(model, tokens, path, opset_version=20)
