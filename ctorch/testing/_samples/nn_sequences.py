"""Samples of the linear layer, embedding, attention and the recurrences."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import bool_, float16, float32, int32, int64
from ctorch.frontend.calling.calls import call
from ctorch.frontend.ops.nn.training_attention import TRAINING_ATTENTION
from ctorch.testing._sample import Input, Sample
from ctorch.testing._samples.nn_support import WIDE, constant, functional, labels

_ATTENTION = "scaled_dot_product_attention"


def _small(*shapes: tuple[int, ...]) -> list[Input]:
    return [Input(shape, -1, 1) for shape in shapes]


_HEADS = _small((2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 6))
_ONE_BLIND_ROW = Input(values=[[1, 0, 1], [0, 0, 0], [1, 1, 1]], dtype=bool_)


def _packed_heads(T: Any, packed: Any) -> Any:
    """As a GPT does it: the heads are views of one projection, and are joined again."""
    query, key, value = packed.reshape(2, 19, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind()
    heads = T.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    return heads.transpose(1, 2).reshape(2, 19, 16)


def _learned_mask(T: Any, *operands: Any) -> Any:
    """The op that only some devices are given. Its draws are free, so it has no dropout here."""
    if T.__name__ == "ctorch":
        return call(TRAINING_ATTENTION, *operands, None, 0.0, False, 0.3)[0]
    return T.nn.functional.scaled_dot_product_attention(*operands, scale=0.3)


def _recurrent(kind: str, gates: int, **options: Any) -> Sample:
    """A layer of 5 features and 6 units, on 4 steps of a batch of 3, with given weights."""
    directions = ["", "_reverse"][: 1 + options.get("bidirectional", False)]
    shapes = {"weight_ih": (gates * 6, 5), "weight_hh": (gates * 6, 6)}
    biases = ["bias_ih", "bias_hh"] * options.get("bias", True)
    weights = {
        f"{name}_l0{direction}": shapes.get(name, (gates * 6,))
        for direction in directions
        for name in [*shapes, *biases]
    }
    states = [(len(directions), 3, 6)] * (1 + (kind == "LSTM"))

    def function(T: Any, x: Any, *tensors: Any) -> Any:
        state, given = tensors[: len(states)], tensors[len(states) :]
        layer = getattr(T.nn, kind)(5, 6, **options)
        arguments = (x, state if kind == "LSTM" else state[0])
        named = dict(zip(weights, given, strict=True))
        output, last = T.func.functional_call(layer, named, arguments)
        return output, *(last if kind == "LSTM" else [last])

    return Sample(f"nn.{kind} {options}", function, _small((4, 3, 5), *states, *weights.values()))


_BAGS = Input(values=[0, 2, 2], dtype=int64)
SAMPLES = [
    functional("embedding", [labels((5,), 3), (3, 2)], scale_grad_by_freq=True, dtypes=[float32]),
    functional("embedding_bag", [labels((5,), 4), (4, 3), _BAGS], padding_idx=1, dtypes=[float32]),
    functional("embedding_bag", [labels((2, 3), 4), (4, 3)], mode="max", dtypes=[float32]),
    functional("bilinear", [(3, 2), (3, 4), (2, 2, 4), (2,)], dtypes=WIDE),
    functional("pdist", [(4, 3)], dtypes=[float32]),
    functional("linear", [(5, 7), (3, 7), (3,)]),
    functional("linear", [(2, 3, 7), (4, 7)]),
    functional("linear", [(7,), (4, 7), (4,)]),
    functional("linear", [(0, 7), (4, 7), (4,)]),
    functional("linear", [(5, 7), (7, 3)], raises=RuntimeError),
    functional("embedding", [labels((3, 5), 4), (4, 6)]),
    functional("embedding", [Input((9,), 0, 4, dtype=int32), (4, 6)], padding_idx=-2),
    functional("embedding", [labels((), 4), (4, 6)]),
    functional("embedding", [labels((0, 2), 4), (4, 6)]),
    functional("embedding", [labels((3,), 4), (4, 6)], max_norm=4.0, dtypes=WIDE),
    functional("embedding", [Input(values=[-1], dtype=int64), (4, 6)], raises=IndexError),
    functional("embedding", [Input(values=[4], dtype=int64), (4, 6)], raises=IndexError),
    functional("embedding", [(3,), (4, 6)], raises=RuntimeError),
    functional("one_hot", [labels((2, 3), 4)], num_classes=5, dtypes=[int64]),
    functional("one_hot", [labels((6,), 4)], reads_values=True, dtypes=[int64]),
    functional("one_hot", [Input(values=[3], dtype=int64)], num_classes=3, raises=RuntimeError),
    functional(_ATTENTION, _HEADS),
    functional(_ATTENTION, _HEADS, is_causal=True, scale=0.3),
    functional(_ATTENTION, [*_HEADS, constant((2, 1, 1, 7), -2, 2)]),
    functional(_ATTENTION, [*_HEADS, (3, 5, 7)], dtypes=WIDE),
    functional(_ATTENTION, [*_small(*[(1, 2, 3, 4)] * 3), _ONE_BLIND_ROW]),
    functional(_ATTENTION, _small((5, 4), (3, 4), (3, 2)), is_causal=True),
    functional(_ATTENTION, _small((2, 3, 5, 4), (3, 7, 4), (1, 1, 7, 2)), dtypes=WIDE),
    functional(_ATTENTION, _small(*[(2, 1, 2, 3, 4)] * 3), dtypes=WIDE),
    functional(_ATTENTION, _small((1, 4, 3, 2), (1, 2, 5, 2), (1, 2, 5, 2)), enable_gqa=True),
    functional(_ATTENTION, _small(*[(0, 2, 3, 4)] * 3)),
    # Scores beyond the range of float16, with a learned mask.
    functional(
        _ATTENTION, [*[Input((1, 2, 3, 64), -200, 200)] * 2, (1, 2, 3, 4), (3, 3)], dtypes=[float16]
    ),
    functional(_ATTENTION, _HEADS, dropout_p=0.5, random=True),
    functional(_ATTENTION, _small((2, 5, 4), (2, 7, 3), (2, 7, 3)), raises=RuntimeError),
    functional(_ATTENTION, [*_HEADS, constant((7, 5))], raises=RuntimeError),
    Sample("attention with a learned mask", _learned_mask, [*_HEADS, (1, 3, 1, 7)]),
    Sample("attention on packed heads", _packed_heads, _small((2, 19, 48))),
    _recurrent("GRU", 3),
    _recurrent("GRU", 3, bidirectional=True, bias=False),
    _recurrent("LSTM", 4),
    _recurrent("LSTM", 4, bidirectional=True, bias=False),
    _recurrent("RNN", 1),
]
