"""`ctorch.quantize`: the rounding, ties, files, devices and refusals."""

import copy
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import registered, toy_plugin

import ctorch
from ctorch import nn
from ctorch.nn import functional as F
from ctorch.nn.quantization import QuantizedEmbedding, QuantizedLinear

TOKENS = ctorch.tensor([[1, 9, 0], [4, 4, 2]])
both_widths = pytest.mark.parametrize("bits", [8, 4])


def tied(seed=0):
    ctorch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(10, 7), nn.Linear(7, 7), nn.Linear(7, 10, bias=False))
    model[2].weight = model[0].weight
    return model


@settings(max_examples=40, deadline=None)
@given(st.sampled_from([8, 4]), st.integers(1, 19), st.sampled_from([None, 2, 6, 64]))
def test_no_group_is_further_off_than_by_plain_rounding(bits, columns, group_size):
    ctorch.manual_seed(columns)
    weight = ctorch.randn(3, columns) * ctorch.tensor([[1e-6], [0], [1e6]])
    layer = nn.Linear.from_tensors(weight.clone())
    assert ctorch.quantize(layer, bits, group_size) is layer and layer.bits == bits
    size = group_size or columns
    for group, decoded in zip(weight.split(size, 1), layer.weight.split(size, 1), strict=True):
        step = group.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
        plain = ((group / step).round() * step).nan_to_num()
        error, plain_error = ((group - each).norm(dim=1) for each in (decoded, plain))
        assert (error <= plain_error + 1e-4 * step[:, 0]).all()
    x = ctorch.randn(2, columns)
    assert layer(x).equal(F.linear(x, layer.weight))


@pytest.mark.parametrize("sign", [1, -1])
def test_four_bits_use_all_sixteen_codes(sign):
    weight = sign * ctorch.arange(-8.0, 8)[None] / 4
    assert ctorch.quantize(nn.Linear.from_tensors(weight.clone()), 4).weight.equal(weight)


def test_four_bit_codes_are_packed_as_in_onnx():
    layer = ctorch.quantize(nn.Linear.from_tensors(ctorch.tensor([[1.0, -7, -1]])), 4)
    assert (layer.codes.tolist(), layer.scales.tolist()) == ([[[0x91, 0x0F]]], [[1]])


@both_widths
def test_ties_and_hooks_survive(bits):
    model, seen = tied(), []
    model[1].register_forward_hook(lambda *_: seen.append(True))
    expected = ctorch.quantize(model, bits, 4)(TOKENS)
    assert [type(each) for each in model] == [QuantizedEmbedding, QuantizedLinear, QuantizedLinear]
    assert seen and f"bits={bits}, group_size=4" in repr(model)
    for each in (model, copy.deepcopy(model).double()):
        assert each[0].codes is each[2].codes and each[0].scales is each[2].scales
        assert ctorch.allclose(each(TOKENS.int()).float(), expected, atol=1e-5)
    with pytest.raises(IndexError, match="out of range"):
        model(ctorch.tensor([-1]))


@both_widths
def test_a_quantized_model_saves_and_loads(tmp_path, bits):
    model, file = ctorch.quantize(tied(), bits), io.BytesIO()
    ctorch.save(model.state_dict(), file)
    ctorch.save(model, tmp_path / "whole.pt")
    first = ctorch.quantize(tied(seed=1), bits)
    first.load_state_dict(ctorch.load(io.BytesIO(file.getvalue())))
    second = ctorch.load(tmp_path / "whole.pt", weights_only=False)
    assert second[0].codes is second[2].codes
    assert first(TOKENS).equal(model(TOKENS)) and second(TOKENS).equal(model(TOKENS))
    with pytest.raises(RuntimeError, match="codes"):
        ctorch.quantize(tied(), 12 - bits).load_state_dict(model.state_dict())


@both_widths
def test_it_runs_on_other_devices_compiled_and_under_autocast(bits):
    model = ctorch.quantize(tied(), bits, 4)
    expected = model(TOKENS)
    with registered(toy_plugin()):
        away = ctorch.quantize(tied().to("toy"), bits, 4)
        assert ctorch.allclose(away(TOKENS.to("toy")).cpu(), expected, atol=1e-5)
    assert ctorch.quantize(tied().to("meta"), bits)(TOKENS.to("meta")).shape == expected.shape
    with ctorch.no_grad():
        assert ctorch.allclose(ctorch.compile(model)(TOKENS), expected, atol=1e-5)
    with ctorch.autocast("cpu"):
        assert ctorch.allclose(model(TOKENS).float(), expected, atol=0.1)


def test_gradients_pass_through_to_the_input():
    layer, x = ctorch.quantize(nn.Linear(5, 3)), ctorch.ones(5, requires_grad=True)
    layer(x).sum().backward()
    assert ctorch.allclose(x.grad, layer.weight.sum(0)) and layer.scales.grad is None


def test_layers_that_need_their_float_weight_are_named():
    class Doubled(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    model = nn.Sequential(nn.Embedding(4, 4, max_norm=1), Doubled(4, 4), nn.Linear(4, 4))
    model.append(nn.Linear(4, 4))[2].weight = model[1].weight
    with pytest.warns(UserWarning, match="left 0, 1, 2 in floating point"):
        ctorch.quantize(model)
    assert model[2].weight is model[1].weight and type(model[3]) is QuantizedLinear


def test_a_refusal_changes_nothing():
    model = tied()
    for options in ({"bits": 2}, {"group_size": 0}, {"bits": 4, "group_size": 3}):
        with pytest.raises(ValueError, match=[*options][-1]):
            ctorch.quantize(model, **options)
    model[1].weight.detach()[0, 0] = float("nan")
    with pytest.raises(ValueError, match="weight of 1 holds NaN"):
        ctorch.quantize(model)
    assert type(model[0]) is nn.Embedding
    with pytest.raises(ValueError, match="already has 8-bit weights"):
        ctorch.quantize(ctorch.quantize(tied()))
