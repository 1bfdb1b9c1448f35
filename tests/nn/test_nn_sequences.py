"""Masks, carried state, and sequences of different lengths."""

import math

import pytest
import torch
from nn_twins import assert_close, numbers, twins, with_gradients

import ctorch
from ctorch import nn
from ctorch.nn import functional as F


def future(T, size):
    return T.ones(size, size).triu(1).bool()


def padding(T, size):
    return T.arange(size) >= T.tensor([[size], [size - 2]])


MASKS = {
    "boolean": lambda T: {"attn_mask": future(T, 4), "key_padding_mask": padding(T, 4)},
    "float": lambda T: {"attn_mask": numbers(T, 4, 4), "key_padding_mask": numbers(T, 2, 4)},
    "per head": lambda T: {"attn_mask": numbers(T, 6, 4, 4), "average_attn_weights": False},
    "causal": lambda T: {"attn_mask": future(T, 4), "is_causal": True},
}


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("masks", MASKS)
def test_attention_masks(masks, need_weights):
    results = []
    modules = twins(lambda T: T.nn.MultiheadAttention(6, 3))
    for T, attention in zip((ctorch, torch), modules, strict=True):
        x = numbers(T, 4, 2, 6).requires_grad_()
        outputs = attention(x, x, x, need_weights=need_weights, **MASKS[masks](T))
        results.append(with_gradients(T, outputs, [x, *attention.parameters()]))
    assert_close(*results)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("hidden", [-math.inf, -1e9])
def test_a_wholly_masked_row(each_cpu_plugin, hidden, need_weights):
    """PyTorch gives NaN for -inf with weights, and a wrong gradient for -1e9 without."""

    def run(T, layer, need_weights):
        x, mask = numbers(T, 4, 2, 6).requires_grad_(), T.zeros(4, 4)
        mask[1] = hidden
        return with_gradients(T, layer(x, x, x, None, need_weights, mask)[0], [x])

    ours, theirs = twins(lambda T: T.nn.MultiheadAttention(6, 3))
    expected = run(torch, theirs, hidden > -math.inf)
    for layer in (ours, ctorch.compile(ours)):
        assert_close(run(ctorch, layer, need_weights), expected)


def test_an_encoder_layer_adds_a_float_mask_in_inference_too():
    ours, theirs = twins(lambda T: T.nn.TransformerEncoderLayer(6, 2, 8, 0.0, batch_first=True))
    with ctorch.no_grad():
        output = ours.eval()(numbers(ctorch, 2, 4, 6), numbers(ctorch, 4, 4))
    assert_close(output, theirs(numbers(torch, 2, 4, 6), numbers(torch, 4, 4)))


def test_transformer_with_every_mask():
    results = []
    modules = twins(lambda T: T.nn.Transformer(8, 2, 1, 2, 16, 0.0, batch_first=True))
    for T, model in zip((ctorch, torch), modules, strict=True):
        causal, hidden = model.generate_square_subsequent_mask(4), padding(T, 5)
        masks = (future(T, 5), causal, numbers(T, 4, 5) > 2, hidden, numbers(T, 2, 4), hidden)
        output = model(numbers(T, 2, 5, 8), numbers(T, 2, 4, 8), *masks)
        results.append(with_gradients(T, output, model.parameters()))
    assert_close(*results)


def test_attention_names_a_mask_of_the_wrong_shape():
    attention, x = nn.MultiheadAttention(4, 2), ctorch.ones(3, 2, 4)
    with pytest.raises(RuntimeError, match=r"attn_mask must be \[3, 3\]"):
        attention(x, x, x, attn_mask=ctorch.zeros(2, 2))
    with pytest.raises(AssertionError, match=r"key_padding_mask must be \[2, 3\]"):
        attention(x, x, x, key_padding_mask=ctorch.zeros(3, 2))


def test_causal_mask_takes_lengths_or_tensors():
    expected = [[0, -math.inf, -math.inf], [0, 0, -math.inf]]
    assert F.causal_mask(2, 3).tolist() == expected
    q, k = numbers(ctorch, 4, 2, 5).double(), numbers(ctorch, 4, 3, 5).double()
    mask = F.causal_mask(q, k)
    assert mask.tolist() == expected and mask.dtype is ctorch.float64
    attend = F.scaled_dot_product_attention
    assert_close(attend(q, k, k, mask), attend(q, k, k, is_causal=True))


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("mask", [None, (1, 5), (3, 5), (6, 1, 5), (2, 1, 1, 5), (2, 6, 3, 1)])
def test_a_few_grouped_queries(length, mask):
    def run(T):
        q = numbers(T, 2, length, 6, 4).requires_grad_()
        k, v = (each.requires_grad_() for each in numbers(T, 2, 2, 2, 5, 4))
        terms = mask and numbers(T, *(length if size == 3 else size for size in mask))
        attend = T.nn.functional.scaled_dot_product_attention
        out = attend(q.transpose(1, 2), k, v, terms, enable_gqa=True)
        return out, T.autograd.grad(out.square().sum(), (q, k, v))

    out, grads = run(ctorch)
    assert_close((out, grads), run(torch))
    assert out.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("dtype", [ctorch.bfloat16, ctorch.float16])
def test_a_float32_mask_keeps_its_digits_among_half_operands(dtype):
    key, value = ctorch.zeros(1, 1, 2, 1, dtype=dtype), ctorch.eye(2, dtype=dtype)[None, None]
    mask = ctorch.tensor([[5000, 5000 + math.log(3)], [-1e30, -1e30]])
    out = F.scaled_dot_product_attention(key, key, value, mask)
    assert out.dtype is dtype
    assert out.flatten().tolist() == pytest.approx([0.25, 0.75, 0.5, 0.5], abs=1e-3)


def test_a_few_grouped_queries_copy_no_key():
    q, k = numbers(ctorch, 1, 6, 2, 4).requires_grad_(), numbers(ctorch, 1, 2, 50, 4)
    with ctorch.profile(quiet=True) as profile:
        F.scaled_dot_product_attention(q, k, k, enable_gqa=True)
    assert not {"clone", "contiguous", "copy_"} & {row.op for row in profile.rows}


def test_attention_keeps_nothing_quadratic_for_backward():
    q = numbers(ctorch, 1, 1, 64, 4).requires_grad_()
    node = F.scaled_dot_product_attention(q, q, q, is_causal=True).grad_fn
    assert max(math.prod(each.handle.shape) for each in node.saved_values()) == q.numel()


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_state_carries_over_segments(kind):
    layer, x = kind(3, 4, 2), numbers(ctorch, 6, 2, 3)
    first, state = layer(x[:2])
    second, state = layer(x[2:], state)
    assert_close((ctorch.cat([first, second]), state), layer(x))


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_recurrent_output_may_be_overwritten(kind):
    layer = kind(3, 4)
    layer(numbers(ctorch, 6, 2, 3))[0].relu_().sum().backward()
    assert layer.weight_hh_l0.grad.any()


def test_a_cells_state_can_be_detached_in_place():
    assert not nn.GRUCell(2, 3)(ctorch.ones(4, 2)).detach_().requires_grad


@pytest.mark.parametrize("bias", [True, False])
def test_the_base_of_cells_holds_any_number_of_gates(bias):
    ours, theirs = twins(lambda T: T.nn.RNNCellBase(2, 3, bias, num_chunks=5))
    assert repr(ours) == repr(theirs) and (ours.bias_hh is not None) is bias
    assert_close(ours.state_dict(), theirs.state_dict())
    assert all(issubclass(cell, nn.RNNCellBase) for cell in (nn.RNNCell, nn.GRUCell, nn.LSTMCell))


def test_all_weights_lists_each_layer_and_direction():
    layer = nn.LSTM(2, 3, 2, bias=False, bidirectional=True)
    assert [len(each) for each in layer.all_weights] == [2] * 4
    assert layer.all_weights[1][0] is layer.weight_ih_l0_reverse


def test_state_of_the_wrong_shape_is_named():
    with pytest.raises(RuntimeError, match=r"needs a state of \[1, 2, 4\], got \[2, 1, 4\]"):
        nn.GRU(3, 4, batch_first=True)(ctorch.ones(2, 5, 3), ctorch.ones(2, 1, 4))


def test_dropout_between_recurrent_layers_stops_in_evaluation():
    layer, x = nn.GRU(3, 4, 2, dropout=0.5), numbers(ctorch, 6, 2, 3)
    assert not ctorch.equal(layer(x)[0], layer(x)[0])
    assert ctorch.equal(layer.eval()(x)[0], layer(x)[0])


@pytest.mark.parametrize("options", [{}, {"batch_first": True, "padding_side": "left"}])
def test_pad_sequence(options):
    padded = [
        T.nn.utils.rnn.pad_sequence(
            [numbers(T, n, 2) for n in (2, 4, 1)], padding_value=-1, **options
        )
        for T in (ctorch, torch)
    ]
    assert_close(*padded)


@pytest.mark.parametrize("lengths", [[5, 3, 3, 1], [2, 5, 1, 4]])
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_packed_sequences(kind, lengths):
    results = []
    modules = twins(lambda T: getattr(T.nn, kind)(3, 4, 2, bidirectional=True))
    for T, layer in zip((ctorch, torch), modules, strict=True):
        rnn, x, hidden = T.nn.utils.rnn, numbers(T, 4, 6, 3).requires_grad_(), numbers(T, 4, 4, 4)
        packed = rnn.pack_padded_sequence(x, T.tensor(lengths), True, lengths[0] == 5)
        output, state = layer(packed, hidden if kind == "GRU" else (hidden, -hidden))
        padded = rnn.pad_packed_sequence(output, True, 9.0, total_length=6)
        results.append((packed, with_gradients(T, (padded, state), [x, *layer.parameters()])))
    assert_close(*results)


def test_packing_refuses_unsorted_and_empty_sequences():
    for lengths, cause in (([1, 2], "enforce_sorted=False"), ([2, 0], "lengths from 1")):
        with pytest.raises(RuntimeError, match=cause):
            nn.utils.rnn.pack_sequence([ctorch.ones(n) for n in lengths])
