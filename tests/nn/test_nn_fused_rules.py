"""A kernel trusts its arguments, so each fused op must refuse every operand that does not fit."""

import pytest

import ctorch
from ctorch.dispatch import OPS
from ctorch.frontend.calling.calls import call

Q, K, V, OUT = (2, 3, 4, 5), (2, 3, 6, 5), (2, 3, 6, 7), (2, 3, 4, 7)
GRU = [(4, 2, 9), (2, 3), (9, 3), (9,)]
LSTM = [(4, 2, 12), (2, 3), (2, 3), (12, 3), (12,)]
CONVOLVING = ((1, 1), (0, 0), (1, 1), 1)
AVERAGING = ((2, 2), (2, 2), (0, 0), False, True, None)

# Operand shapes and attributes of a call that fits.
CALLS = {
    "layer_norm": ([(2, 3), (3,), (3,)], [1e-5]),
    "layer_norm_backward": ([(2, 3), (2, 3), (3,), (2,), (2,)], [1e-5]),
    "attention": ([Q, K, (2, 3, 6, 5), (2, 3, 4, 6)], [False, 1.0]),
    "attention_backward": ([OUT, Q, K, V, (2, 3, 4, 6), OUT, (2, 3, 4)], [True, 1.0]),
    "avg_pool2d_backward": ([(2, 3, 2, 2)], [(2, 3, 4, 4), *AVERAGING]),
    "batch_norm_backward": ([(2, 3), (2, 3), (3,), (3,), (3,)], [1e-5]),
    "conv2d_backward_input": ([(2, 5, 3, 3), (5, 3, 2, 2)], [(2, 3, 4, 4), *CONVOLVING]),
    "conv2d_backward_weight": ([(2, 5, 3, 3), (2, 3, 4, 4)], [(5, 3, 2, 2), *CONVOLVING]),
    "gru": (GRU, [False]),
    "gru_backward": ([(4, 2, 3), *GRU, (4, 2, 15)], [False]),
    "lstm": (LSTM, [True]),
    "lstm_backward": ([(4, 2, 3), (2, 3), *LSTM, (4, 2, 18)], [True]),
}
# (op, operand, dimension) that nothing else has to match.
FREE = {("layer_norm", 0, 0), ("attention", 2, 3), ("gru", 0, 0), ("lstm", 0, 0)}


def run(name, operands):
    return call(OPS[name], *operands, *CALLS[name][1])


def meta(shape, **options):
    return ctorch.empty(shape, device="meta", **options)


@pytest.mark.parametrize("name", CALLS)
def test_every_size_rank_and_dtype_is_checked(name):
    shapes = CALLS[name][0]
    operands = [meta(shape) for shape in shapes]
    run(name, operands)
    for position, shape in enumerate(shapes):
        misfits = [meta(())] + [
            meta((*shape[:dim], size + 1, *shape[dim + 1 :]))
            for dim, size in enumerate(shape)
            if (name, position, dim) not in FREE
        ]
        misfits += [meta(shape, dtype=ctorch.float64)] * (len(shapes) > 1)
        for misfit in misfits:
            with pytest.raises(RuntimeError, match=name):
                run(name, [*operands[:position], misfit, *operands[position + 1 :]])


def test_embedding_backward_checks_its_gradient():
    indices = meta((4,), dtype=ctorch.int64)
    for shape in ((5, 3), (4, 2)):
        with pytest.raises(RuntimeError, match="embedding_backward"):
            call(OPS["embedding_backward"], meta(shape), indices, (9, 3), -1)
