"""Names, open sizes, options, errors and files."""

import errno
import io
import os
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from export_support import assert_matches, in_onnx_runtime, op_types
from hypothesis import given, settings
from hypothesis import strategies as st
from support import registered, run_script, toy_plugin

import ctorch
from ctorch import nn
from ctorch.onnx import ExportError, _writing, export


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def ports(path):
    graph = onnx.load(path).graph
    return {
        port.name: [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]
        for port in (*graph.input, *graph.output)
    }


def test_ports_are_named_after_arguments_and_keys(path):
    def model(image, pair, scale, *, extra):
        return {"sum": image + pair[0] + extra["bias"], "parts": (pair[1] * scale, None, image)}

    x = ctorch.ones(2)
    export(model, (x, [x, x], 3), path, kwargs={"extra": {"bias": x}})
    inputs = ["image", "pair_0", "pair_1", "extra_bias"]
    assert list(ports(path)) == [*inputs, "sum", "parts_0", "parts_2"]
    results = in_onnx_runtime(path, [x, 10 * x, 100 * x, 1000 * x])
    assert [each[0] for each in results] == [1011, 300, 1]


def test_ports_may_repeat_a_value_or_a_parameters_name(path):
    class Repeating(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return y, y, x, self.bias, self.weight

    model, x = Repeating(30, 30), ctorch.randn(2, 30)
    export(model, x, path, input_names=["weight"], output_names=["bias", "output_2"])
    assert len(ports(path)) == 6 and list(ports(path))[:3] == ["weight", "bias", "output_2"]
    assert_matches(path, model, [x])
    served = ctorch.npu.CompiledModel(path, "CPU")
    assert [port.name for port in (*served.inputs, *served.outputs)] == list(ports(path))


def test_export_changes_nothing_and_uses_eval_mode(path):
    model = nn.Sequential(nn.ReLU(True), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 2).eval())
    x = ctorch.randn(4, 3)
    before = [each.clone() for each in (x, *model.state_dict().values(), ctorch.get_rng_state())]
    with pytest.warns(UserWarning, match="writes to its argument input"):
        export(model, x, path)
    assert all(map(ctorch.equal, before, (x, *model.state_dict().values(), ctorch.get_rng_state())))
    assert [each.training for each in model.modules()] == [True, True, True, True, False]
    assert_matches(path, model.eval(), [x])
    assert "3.weight" in [each.name for each in onnx.load(path).graph.initializer]


def test_what_the_call_stores_is_undone(path):
    class Caching(nn.Module):
        table = None

        def forward(self, x):
            if self.table is None or len(self.table) < len(x):
                self.table = ctorch.arange(len(x)).cos()
            return x * self.table[: len(x)]

    model = Caching()
    export(model, ctorch.ones(3), path, dynamic_batch=True)
    assert model.table is None
    assert_matches(path, model, [ctorch.randn(9)])


def test_dataclasses_and_compiled_modules(path):
    @dataclass
    class Pair:
        left: object
        right: object

    layer, pair = (
        ctorch.compile(nn.Linear(2, 2), backend="eager"),
        Pair(ctorch.randn(2), ctorch.randn(2)),
    )

    def model(pair):
        return Pair(layer(pair.right), pair.left + 1)

    export(model, pair, path)
    assert list(ports(path)) == ["pair_left", "pair_right", "left", "right"]
    assert_matches(path, model, [pair])
    assert ctorch.npu.compile(model, pair, "CPU")(pair.left, pair.right).right.equal(pair.left + 1)
    export(layer, pair.left, path)
    assert list(ports(path)) == ["input", "output"]


def test_a_write_to_state_is_announced_and_not_made(path):
    model, indices = nn.Embedding(5, 3, max_norm=0.5), ctorch.tensor([[1, 3], [1, 0]])
    before = model.weight.clone()
    with pytest.warns(UserWarning, match="writes to weight. ONNX keeps no state"):
        export(model, indices, path)
    assert model.weight.equal(before)
    assert_matches(path, model, [indices], [in_onnx_runtime])


def test_random_numbers_are_drawn_by_the_runtime(path):
    export(
        lambda x: (ctorch.rand_like(x), ctorch.randn_like(x), ctorch.randn_like(x)),
        ctorch.ones(2),
        path,
        dynamic_batch=True,
    )
    uniform, first, second = in_onnx_runtime(path, [ctorch.ones(20_000)])
    moments = [uniform.mean(), uniform.var(), first.mean(), first.std(), (first * second).mean()]
    np.testing.assert_allclose(moments, [1 / 2, 1 / 12, 0, 1, 0], atol=0.06)


def test_a_model_on_another_device(path):
    model, x = nn.Linear(3, 2), ctorch.randn(4, 3)
    with registered(toy_plugin()):
        export(lambda x: model.to("cpu")(x.cpu()), x.to("toy"), path)
        assert_matches(path, model, [x])
        export(model.to("toy"), x.to("toy"), path)
        assert_matches(path, model.to("cpu"), [x])


@pytest.mark.parametrize("kind", ["half", "autocast"])
def test_half_precision(path, kind):
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
    x = ctorch.randn(3, 4)
    if kind == "half":
        model, x = model.half(), x.half()
    with ctorch.autocast("cpu", ctorch.float16, enabled=kind == "autocast"):
        export(model, x, path)
        assert_matches(path, model, [x], atol=5e-3)


def test_bfloat16_computes_in_float32(path):
    layers = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(2, 2, 3)).bfloat16()

    def model(x):
        return layers(x.bfloat16()).float()

    x = ctorch.randn(1, 2, 3, 3)
    export(model, x, path)
    assert_matches(path, model, [x], rtol=2**-7)  # one step of bfloat16


def test_constant_folding_spares_tied_weights(path):
    layer, x = nn.Linear(20, 20), ctorch.randn(2, 3, 20)
    for folding in (False, True):
        export(layer, x, path, do_constant_folding=folding)
        assert ("Transpose" in op_types(path)) != folding

    def tied(x):
        return layer(x) + layer(x[0])

    export(tied, x, path)
    assert sum(list(each.dims) == [20, 20] for each in onnx.load(path).graph.initializer) == 1
    assert_matches(path, tied, [x])


def test_open_sizes_are_labelled_and_computed(path):
    def model(x, y):
        rows = ctorch.cat([x, y]).flatten()
        steps = ctorch.arange(len(x)).unsqueeze(1) + x.new_zeros(len(x), len(y))
        return x.sum(0) / len(x), rows, steps, x[-1], y[1:].flatten()

    axes = {"x": {0: "n"}, "y": [-2], "output_1": {0: "total"}}
    export(model, (ctorch.ones(4, 3), ctorch.ones(2, 3)), path, dynamic_axes=axes)
    assert list(ports(path).values()) == [
        *(["n", 3], ["y_dim_0", 3]),
        *([3], ["total"], ["n", "y_dim_0"], [3], ["output_4_dim_0"]),
    ]
    assert_matches(path, model, [ctorch.randn(7, 3), ctorch.randn(12, 3)])
    assert_matches(path, model, [ctorch.randn(1, 3), ctorch.randn(1, 3)], [in_onnx_runtime])


def test_a_convolutional_model_takes_any_image(path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))
    axes = {"input": {0: "batch", 2: "height", 3: "width"}}
    export(model, ctorch.ones(1, 3, 16, 16), path, dynamic_axes=axes)
    assert_matches(path, model, [ctorch.randn(3, 3, 21, 40)])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: sum(row for row in x), "the graph changes"),
        (
            lambda x: x.neg() if len(x) > 100 else x.abs(),
            "batch = 1028, the graph changes at op abs",
        ),
        (lambda x: x[:1].squeeze(0) if len(x) == 1 else x, "batch = 1, the graph changes"),
        (lambda x: x * (1 / len(x)), "op mul gets a constant"),
        (lambda x: x + int(len(x) ** 0.5), "op add gets a constant"),
        (lambda x: x.T * ctorch.tensor([1.0] * len(x)), "op mul gets a constant"),
        (lambda x: x.view(4, 3), "fails on sizes other than 4"),
    ],
)
def test_a_size_that_does_not_fit_is_refused(path, model, reason):
    with pytest.raises(ExportError, match=f"cannot be left open.*{reason}"):
        export(model, ctorch.ones(4, 3), path, dynamic_batch=True)
    assert not list(path.parent.iterdir())


VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[1:] if len(x) > 1 else x,
    lambda x: x[..., ::2],
    lambda x: x[:, -1] if x.ndim > 1 else x,
    lambda x: x.unsqueeze(1),
    lambda x: x.view(-1) if x.is_contiguous() else x,
    lambda x: x[..., :-1] if x.shape[-1] > 1 else x,
]


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from(VIEWS), max_size=4), min_size=1, max_size=3))
def test_writes_through_any_views(path, chains):
    def model(x):
        base = x + 1
        for chain in chains:
            view = base
            for step in chain:
                view = step(view)
            view.mul_(-2)
        return base

    x = ctorch.randn(3, 4, 5)
    export(model, x, path)
    assert_matches(path, model, [x], [in_onnx_runtime])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": ctorch.linalg.inv}, ExportError, r"op inverse on float32\[2, 2\]"),
        ({"model": lambda x: x[x > 0]}, RuntimeError, "values were read"),
        ({"model": lambda x: x * x.sum().item()}, RuntimeError, "values were read"),
        ({"model": lambda x: 3}, ExportError, "returned no tensor"),
        (
            {"model": lambda x: x.long() & 1, "opset_version": 17},
            ExportError,
            "raise opset_version",
        ),
        ({"model": "net"}, TypeError, "a module or a function"),
        (
            {"model": nn.Linear(2, 2, device="meta"), "args": ctorch.ones(2, device="meta")},
            ExportError,
            "weight is on meta",
        ),
        ({"args": np.ones(2)}, TypeError, "numpy.ndarray"),
        ({"f": 3}, TypeError, "a path or a binary file"),
        ({"opset_version": 11}, ValueError, "from 17 to 23"),
        ({"export_params": False}, NotImplementedError, "always stored"),
        ({"training": ctorch.onnx.TrainingMode.TRAINING}, NotImplementedError, "eval mode"),
        ({"dynamic_shapes": {"y": {0: "n"}}}, ValueError, r"the arguments \['x'\]"),
        ({"dynamic_shapes": [{0: ctorch.export.Dim("n", min=3)}]}, ValueError, "within its bounds"),
        ({"input_names": "x"}, TypeError, "list of names"),
        ({"input_names": ["a", "b"]}, ValueError, "got 2 input_names"),
        ({"input_names": ["a"], "output_names": ["a"]}, ValueError, "'a' is used twice"),
        ({"dynamic_axes": {"y": [0]}}, ValueError, r"the ports are \['x', 'output'\]"),
        ({"dynamic_axes": {"x": [2]}}, ValueError, "no axis 2"),
        ({"dynamic_axes": {"x": 0}}, TypeError, "must be like"),
        ({"dynamic_axes": {"x": [0]}, "dynamic_batch": True}, ValueError, "not both"),
        ({"f": io.BytesIO(), "external_data": True}, ExportError, "pass a path"),
    ],
)
def test_a_refusal_is_explained_and_spares_the_file(path, options, error, message):
    path.write_text("earlier")
    with pytest.raises(error, match=message):
        export(**{"model": lambda x: -x, "args": ctorch.eye(2), "f": path, **options})
    assert [each.read_text() for each in path.parent.iterdir()] == ["earlier"]


def test_a_file_object_gets_the_same_bytes(path):
    model, buffer = nn.Linear(30, 30), io.BytesIO()
    for target in (buffer, str(path)):
        export(model, ctorch.ones(1, 30), target)
    assert buffer.getvalue() == path.read_bytes()


def test_a_model_too_large_for_one_file_gets_external_data(path, monkeypatch):
    monkeypatch.setattr(_writing, "LARGEST_MESSAGE", 4000)
    x = ctorch.randn(2, 3, 40)
    for _ in range(2):
        model = nn.Sequential(nn.Linear(40, 41), nn.Linear(41, 40))
        export(model, x, path)
        assert_matches(path, model, [x])
        assert sorted(each.suffix for each in path.parent.iterdir()) == [".data", ".onnx"]
    with pytest.raises(ExportError, match="2 GiB"):
        export(model, x, path, external_data=False)
    export(nn.ReLU(), x, path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("external_data", "writes"), [(False, 0), (True, 0), (True, 1)])
def test_a_full_disk_leaves_the_earlier_model_whole(path, monkeypatch, external_data, writes):
    earlier, x = nn.Linear(40, 40), ctorch.randn(2, 40)
    export(earlier, x, path, external_data=external_data)
    files, allowed = set(path.parent.iterdir()), iter(range(writes))

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="Any earlier file is unchanged"):
        export(nn.Linear(40, 40), x, path, external_data=external_data)
    assert set(path.parent.iterdir()) == files
    assert_matches(path, earlier, [x], [in_onnx_runtime])


def test_without_onnx_the_error_says_what_to_install():
    script = """
        import sys, ctorch
        sys.modules["onnx"] = None
        ctorch.npu.CompiledModel
        try:
            ctorch.onnx.export
        except ImportError as error:
            print(error)
    """
    assert run_script(script).endswith("pip install onnx")
