"""Samples of the ops on quantized weights. PyTorch lacks them, so it decodes by a formula."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import int8, uint8
from ctorch.frontend.calling.calls import call
from ctorch.frontend.ops.nn.quantized import QUANTIZED_LINEAR, dequantize
from ctorch.testing._sample import Input, Sample
from ctorch.testing._samples.nn_support import labels

_COLUMNS = 11  # of 12, so that the last group is filled up
_CODES = {8: Input((5, 3, 4), -127, 128, dtype=int8), 4: Input((5, 3, 2), 0, 256, dtype=uint8)}
_SCALES = {8: Input((5, 3), 0.001, 0.01), 4: Input((5, 3), 0.01, 0.1)}


def _decoded(T: Any, codes: Any, scales: Any) -> Any:
    if codes.dtype == T.uint8:
        codes = (T.stack([codes % 16, codes // 16], -1).flatten(-2).long() + 8) % 16 - 8
    return (codes * scales[..., None]).flatten(1)[:, :_COLUMNS]


def _linear(T: Any, input: Any, codes: Any, scales: Any, bias: Any) -> Any:
    if T.__name__ == "ctorch":
        return call(QUANTIZED_LINEAR, input, codes, scales, bias, _COLUMNS)
    return T.nn.functional.linear(input, _decoded(T, codes, scales), bias)


def _embedding(T: Any, rows: Any, codes: Any, scales: Any) -> Any:
    if T.__name__ == "ctorch":
        return dequantize(codes, scales, _COLUMNS, rows)
    return _decoded(T, codes, scales)[rows]


SAMPLES = [
    sample
    for bits, codes in _CODES.items()
    for sample in (
        Sample(f"{bits}-bit linear", _linear, [(2, 3, _COLUMNS), codes, _SCALES[bits], (5,)]),
        Sample(f"{bits}-bit embedding", _embedding, [labels((2, 3), 5), codes, _SCALES[bits]]),
    )
]
