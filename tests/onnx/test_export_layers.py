"""Every layer of `nn`, exported, and run in ONNX Runtime and OpenVINO."""

import sys

import pytest
from export_support import assert_matches, in_onnx_runtime, op_types
from support import ROOT

import ctorch
from ctorch import nn

sys.path.append(str(ROOT / "tests/nn"))

from test_nn_layers import IMAGE, ROWS, SEQUENCE
from test_nn_layers import LAYERS as TRAINED_LAYERS


def labels(*shape):
    return lambda: ctorch.randint(4, shape)


def chances(*shape):
    return lambda: ctorch.rand(shape)


LAYERS = [
    *TRAINED_LAYERS,
    ("Embedding(4, 3, padding_idx=1)", labels(2, 5)),
    ("CrossEntropyLoss(ignore_index=2)", ROWS, labels(5)),
    ("CrossEntropyLoss(T.arange(1.0, 5.0), label_smoothing=0.1)", SEQUENCE, labels(3, 6)),
    ("NLLLoss(reduction='none')", ROWS, labels(5)),
    ("BCELoss()", chances(5, 4), chances(5, 4)),
    ("CosineEmbeddingLoss()", ROWS, ROWS, lambda: ctorch.tensor([1, -1, 1, 1, -1])),
    ("MaxUnpool2d(2)", (3, 2, 1, 2), lambda: ctorch.tensor([5, 2]).repeat(3, 2, 1, 1)),
    ("Dropout(0.5)", ROWS),
    ("GELU()", ROWS),
    ("Conv2d(4, 2, 3, padding=(2, 1), dilation=2)", IMAGE),
    ("ConvTranspose2d(4, 2, 3, 2, 2, 2, dilation=3)", IMAGE),
    ("MaxPool2d(2, 2, 1, 2, ceil_mode=True)", IMAGE),
    ("AvgPool2d(3, 2, 1, ceil_mode=True)", IMAGE),
    ("AvgPool2d(2, ceil_mode=True)", IMAGE),
    ("AvgPool2d(3, 2, 1, True, divisor_override=2)", IMAGE),
    ("TransformerDecoder(nn.TransformerDecoderLayer(6, 2, 8), 2)", SEQUENCE, (5, 4, 6)),
    ("CircularPad1d(1)", SEQUENCE),
    ("CircularPad3d(1)", (3, 2, 2, 3, 3)),
    ("LPPool2d(2, 2)", IMAGE),
    ("MaxUnpool1d(2)", (3, 2, 2), lambda: ctorch.tensor([1, 2]).repeat(3, 2, 1)),
    ("MaxUnpool3d(2)", (3, 2, 1, 1, 2), lambda: ctorch.tensor([5, 2]).repeat(3, 2, 1, 1, 1)),
    ("SoftMarginLoss()", ROWS, ROWS),
    ("HingeEmbeddingLoss()", ROWS, lambda: ctorch.randn(5, 4).sign()),
    ("MultiMarginLoss()", ROWS, labels(5)),
    ("LinearCrossEntropyLoss(4, 4, bias=True)", ROWS, labels(5)),
    ("MultiLabelMarginLoss()", ROWS, labels(5, 4)),
    ("GaussianNLLLoss()", ROWS, ROWS, chances(5, 4)),
    ("EmbeddingBag(4, 3)", labels(2, 5)),
    ("FractionalMaxPool2d(2, 2, _random_samples=T.rand(2, 4, 2))", IMAGE),
    ("NonDynamicallyQuantizableLinear(4, 3)", ROWS),
    (
        "CTCLoss()",
        SEQUENCE,
        lambda: ctorch.ones(4, 1).long(),
        lambda: ctorch.full((4,), 3),
        lambda: ctorch.ones(4).long(),
    ),
]
# These compute nothing of their own.
HOLDERS = {"Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList"}
HOLDERS |= {"RNNBase", "RNNCellBase"}
READING_VALUES = {"AdaptiveLogSoftmaxWithLoss"}


def built(source, *inputs):
    layer = eval(f"nn.{source}", {"T": ctorch, "nn": nn})
    with ctorch.no_grad():  # away from the ones and zeros that would hide a missing term
        for name, tensor in (*layer.named_parameters(), *layer.named_buffers()):
            if tensor.dtype.is_floating_point:
                tensor.add_(ctorch.rand_like(tensor) / 4 - (0 if "var" in name else 0.1))
    return layer.eval(), tuple(each() if callable(each) else ctorch.randn(each) for each in inputs)


def test_the_table_has_every_layer():
    exported = vars(nn).items()
    layers = {name for name, x in exported if isinstance(x, type) and issubclass(x, nn.Module)}
    layers = {name for name in layers if not name.startswith("Lazy")}  # they become the others
    assert layers - HOLDERS - READING_VALUES == {source.partition("(")[0] for source, *_ in LAYERS}


def test_small_results_keep_their_digits(tmp_path):
    class Small(nn.Module):
        def forward(self, x):
            F = nn.functional
            return x.log1p(), x.expm1(), F.elu(x), F.softplus(x.abs().log()), F.logsigmoid(1 / x)

    sizes = ctorch.logspace(-30, -0.1, 40)
    inputs, path = (ctorch.cat([sizes, -sizes]),), str(tmp_path / "small.onnx")
    ctorch.onnx.export(Small(), inputs, path)
    assert_matches(path, Small(), inputs, rtol=2e-5, atol=1e-36)


@pytest.mark.parametrize("entry", LAYERS, ids=lambda entry: entry[0])
def test_the_layer_matches_eager(entry, tmp_path):
    layer, inputs = built(*entry)
    ctorch.onnx.export(layer, inputs, tmp_path / "m.onnx")
    assert_matches(tmp_path / "m.onnx", layer, inputs)


def batch_dims(layer, inputs):
    """Each input's batch dimension, or None if the layer is being called without one."""
    if isinstance(layer, nn.RNNBase):
        return [1 - layer.batch_first, 1][: len(inputs)] if inputs[0].ndim == 3 else None
    if isinstance(layer, nn.CTCLoss | nn.FractionalMaxPool2d | nn.FractionalMaxPool3d):
        return None  # these entries fit one batch size
    attention = next((x for x in layer.modules() if isinstance(x, nn.MultiheadAttention)), None)
    if attention is not None:
        return [1 - attention.batch_first] * len(inputs) if inputs[0].ndim == 3 else None
    is_single = inputs[0].ndim == 1 or isinstance(layer, nn.InstanceNorm1d)
    return None if is_single else [0] * len(inputs)


BATCHED = [entry for entry in LAYERS if batch_dims(*built(*entry))]


@pytest.mark.parametrize("entry", BATCHED, ids=lambda entry: entry[0])
def test_the_layer_takes_any_batch(entry, tmp_path):
    layer, inputs = built(*entry)
    dims, names = batch_dims(layer, inputs), [f"x{i}" for i in range(len(inputs))]
    axes = {name: {dim: "batch"} for name, dim in zip(names, dims, strict=True)}
    ctorch.onnx.export(layer, inputs, tmp_path / "m.onnx", input_names=names, dynamic_axes=axes)
    for size in (1, 8):
        rows = ctorch.randint(inputs[0].shape[dims[0]], (size,))
        resized = [each.index_select(dim, rows) for each, dim in zip(inputs, dims, strict=True)]
        assert_matches(tmp_path / "m.onnx", layer, resized, [in_onnx_runtime])


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (("Conv2d(4, 2, 3, padding=1)", IMAGE), ["Conv"]),
        (("ConvTranspose2d(4, 2, 3, 2, bias=False)", IMAGE), ["ConvTranspose"]),
        (("BatchNorm2d(4)", IMAGE), ["BatchNormalization"]),
        (("MaxPool2d(2, ceil_mode=True)", IMAGE), ["MaxPool"]),
        (("AvgPool2d(2)", IMAGE), ["AveragePool"]),
        (("Linear(4, 3)", ROWS), ["Gemm"]),
        (("Linear(6, 3)", SEQUENCE), ["MatMul", "Add"]),
        (("LayerNorm(6)", SEQUENCE), ["LayerNormalization"]),
        (("GELU()", ROWS), ["Gelu"]),
        (("Softmax(1)", ROWS), ["Softmax"]),
        (("Embedding(4, 3)", labels(2, 5)), ["Less", "Where", "Gather"]),
        (("GRU(6, 5)", SEQUENCE), ["GRU"]),
        (("LSTM(6, 5, bidirectional=True)", SEQUENCE), ["LSTM", "LSTM"]),
    ],
    ids=lambda each: each[0],
)
def test_fused_ops_stay_whole(entry, expected, tmp_path):
    ctorch.onnx.export(*built(*entry), tmp_path / "m.onnx")
    found = op_types(tmp_path / "m.onnx")
    if expected[0] in ("GRU", "LSTM"):  # their states are made and stacked around them
        found = [x for x in found if x not in ("Expand", "Gather", "Concat", "Reshape", "Slice")]
        found = [x for x in found if x not in ("Range", "Sub")]
        found = [x for x in found if not x.endswith(("Squeeze", "squeeze"))]
    assert found == expected
