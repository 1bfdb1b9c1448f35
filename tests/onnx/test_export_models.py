"""Whole models, exported and matched with eager ctorch in both runtimes."""

import re
import runpy

import pytest
from export_support import assert_matches, in_onnx_runtime, op_types
from support import ROOT, python

import ctorch
from ctorch import nn

YARDSTICK = runpy.run_path(str(ROOT / "benchmarks/workloads.py"), run_name="__main__")
ByteTransformer = runpy.run_path(str(ROOT / "examples/byte_transformer.py"))["ByteTransformer"]


@pytest.mark.parametrize("name", YARDSTICK["WORKLOADS"])
def test_the_yardstick(name, tmp_path):
    work = YARDSTICK["WORKLOADS"][name](ctorch, 1)
    batch = YARDSTICK["initialise"](ctorch, work)[0][0]
    with ctorch.no_grad():
        work.model(batch)  # which gives the batch norms statistics of their own
    model, path = work.model.eval(), tmp_path / "m.onnx"
    ctorch.onnx.export(model, batch, path)
    assert_matches(path, model, [batch])
    ctorch.onnx.export(model, batch[:1], path, dynamic_batch=True)
    assert_matches(path, model, [batch[:5]])


@pytest.mark.parametrize("opset", [17, 18, 20, 23])
def test_the_byte_transformer_at_any_batch_and_length(opset, tmp_path):
    model, path = ByteTransformer().eval(), tmp_path / "m.onnx"
    text = ctorch.randint(256, (3, 64))
    ctorch.onnx.export(model, text, path, opset_version=opset)
    assert_matches(path, model, [text])
    axes = {"text": {0: "batch", 1: "length"}}
    ctorch.onnx.export(model, text[:1], path, dynamic_axes=axes, opset_version=opset)
    assert_matches(path, model, [text[:, :19]])
    for part in (text, text[:1, :1]):
        assert_matches(path, model, [part], [in_onnx_runtime])
    assert op_types(path).count("LayerNormalization") == 5


@pytest.mark.parametrize("opset", [20, 23])
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_masks(is_causal, opset, tmp_path):
    def attend(query, key, value, mask):
        attention = nn.functional.scaled_dot_product_attention
        return attention(query, key, value, is_causal=is_causal), attention(query, key, value, mask)

    mask = ctorch.rand(2, 1, 3, 5) < 0.6
    mask[0, 0, 1] = False  # a query that sees nothing
    inputs = (ctorch.randn(2, 2, 3, 4), ctorch.randn(2, 2, 5, 4), ctorch.randn(2, 2, 5, 6), mask)
    ctorch.onnx.export(attend, inputs, tmp_path / "m.onnx", opset_version=opset)
    assert_matches(tmp_path / "m.onnx", attend, inputs)
    assert ("Attention" in op_types(tmp_path / "m.onnx")) == (opset == 23)


def test_compile_returns_what_the_module_does(tmp_path):
    model, steps = nn.LSTM(4, 3, 2, dropout=0.5), ctorch.randn(5, 2, 4)
    state = (ctorch.randn(2, 2, 3), ctorch.randn(2, 2, 3))
    served = ctorch.npu.compile(model, (steps, state), "CPU", cache_dir=tmp_path)
    assert model.training and [port.name for port in served.inputs] == ["input", "hx_0", "hx_1"]
    expected = model.eval()(steps, state)
    for result in (served(steps, *state), served.submit(steps, *state).result()):
        ctorch.testing.assert_close(result, expected, rtol=0, atol=1e-5)
    assert ctorch.npu.compile(model, (steps, state), "CPU", cache_dir=tmp_path).loaded_from_cache
    with ctorch.no_grad():
        model.weight_hh_l0.mul_(2)
    again = ctorch.npu.compile(model, [steps, state], "CPU", cache_dir=tmp_path)
    ctorch.testing.assert_close(again(steps, *state), model(steps, state), rtol=0, atol=1e-5)


def test_the_example_trains_exports_and_serves(tmp_path):
    printed = python(ROOT / "examples/serve_digits.py", "--device=CPU", cwd=tmp_path).stdout
    assert float(re.search(r"accuracy on CPU: ([\d.]+)%", printed)[1]) > 85
    assert float(re.search(r"difference from ctorch: (\S+)", printed)[1]) < 1e-4
    assert [path.name for path in tmp_path.iterdir()] == ["digits.onnx"]
