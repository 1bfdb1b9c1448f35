"""Samples of the losses."""

from __future__ import annotations

from ctorch.dispatch import float32, int64
from ctorch.testing._sample import Input
from ctorch.testing._samples.nn_support import FIRST_ORDER, WIDE, constant, functional, labels

_REDUCTIONS = ("mean", "sum", "none")
_SOME_IGNORED = Input(values=[2, -100, 0, 1, 1], dtype=int64)
_PAIR = [(3, 4), (3, 4)]
_CHANCES = Input((3, 4), 0.05, 0.95)

_CLASSES = [
    *(
        sample
        for reduction in _REDUCTIONS
        for sample in (
            functional("cross_entropy", [(5, 3), _SOME_IGNORED], reduction=reduction),
            functional(
                "cross_entropy",
                [(5, 3), _SOME_IGNORED, constant((3,))],
                reduction=reduction,
                label_smoothing=0.2,
                dtypes=WIDE,
            ),
            functional("nll_loss", [(5, 3), _SOME_IGNORED, constant((3,))], reduction=reduction),
            functional("cross_entropy", [(2, 4, 3, 2), labels((2, 3, 2), 4)], reduction=reduction),
        )
    ),
    functional("cross_entropy", [(9, 37), labels((9,), 37)]),
    functional("cross_entropy", [(9, 3), labels((9,), 3)], ignore_index=1, label_smoothing=0.1),
    functional("cross_entropy", [(4,), labels((), 4)], reduction="none"),
    functional("cross_entropy", [(3, 4), _CHANCES, constant((4,))], label_smoothing=0.1),
    functional("cross_entropy", [(4,), Input((4,), 0, 1)]),
    functional("cross_entropy", [(3, 4), labels((2,), 4)], raises=ValueError),
    functional("cross_entropy", [(3, 4), (3,)], raises=RuntimeError),
    functional("cross_entropy", [(3, 4), labels((3, 4), 2)], raises=RuntimeError),
    functional("cross_entropy", [(3, 4, 5), labels((3, 4), 4)], raises=RuntimeError),
    functional("cross_entropy", [(3, 4), labels((3,), 4), constant((3,))], raises=RuntimeError),
    functional("cross_entropy", [(3, 4), labels((3,), 4)], reduction="max", raises=ValueError),
    *(
        functional(name, [(2, 3), Input(values=[0, label], dtype=int64)], raises=IndexError)
        for name in ("cross_entropy", "nll_loss")
        for label in (-1, 3)
    ),
]

_ELEMENTS = [
    *(
        functional(name, _PAIR, reduction=reduction)
        for name in ("mse_loss", "huber_loss", "smooth_l1_loss")
        for reduction in _REDUCTIONS
    ),
    *(
        functional(name, _PAIR, weight=constant((3, 4)), dtypes=[float32])
        for name in ("mse_loss", "l1_loss", "huber_loss")
    ),
    *(functional("l1_loss", _PAIR, reduction=each, dtypes=FIRST_ORDER) for each in _REDUCTIONS),
    functional("huber_loss", _PAIR, delta=2.5),
    functional("huber_loss", _PAIR, delta=0.0, raises=RuntimeError),
    functional("smooth_l1_loss", _PAIR, beta=2.5),
    functional("smooth_l1_loss", _PAIR, beta=0.0, dtypes=FIRST_ORDER),
    functional("kl_div", [(3, 4), _CHANCES], reduction="batchmean"),
    functional("kl_div", _PAIR, reduction="none", log_target=True, dtypes=WIDE),
    functional("kl_div", [(2,), Input(values=[0.0, 1.0], differentiable=False)], reduction="sum"),
    functional(
        "binary_cross_entropy",
        [_CHANCES, constant((3, 4), 0, 1), constant((4,))],
        dtypes=FIRST_ORDER,
    ),
    functional("binary_cross_entropy", [_CHANCES, _CHANCES], reduction="none", dtypes=[float32]),
    functional(
        "binary_cross_entropy",
        [Input(values=[0, 1, 0, 1]), Input(values=[0, 0, 1, 1], differentiable=False)],
        reduction="none",
        dtypes=[float32],
    ),
    functional("binary_cross_entropy", [_CHANCES, constant((3, 1), 0, 1)], raises=ValueError),
    functional("binary_cross_entropy", [(3, 4), _CHANCES], raises=RuntimeError),
    functional("binary_cross_entropy_with_logits", [(3, 4), _CHANCES]),
    functional(
        "binary_cross_entropy_with_logits",
        [Input((3, 4), -200, 200), _CHANCES, constant((4,))],
        pos_weight=constant((4,)),
        reduction="none",
        dtypes=WIDE,
    ),
    functional("binary_cross_entropy_with_logits", [(3, 1), (3,)], raises=ValueError),
]

_SIGNS = Input(values=[1, -1, -1, 1], differentiable=False)
_RARER = [
    functional("soft_margin_loss", [(4,), _SIGNS], dtypes=WIDE),
    functional("hinge_embedding_loss", [(4,), _SIGNS], reduction="none"),
    functional("multilabel_soft_margin_loss", [(3, 4), _CHANCES], dtypes=WIDE),
    functional("poisson_nll_loss", [(4,), constant((4,), 0, 4)], full=True, dtypes=WIDE),
    functional("gaussian_nll_loss", [*_PAIR, Input((3,), 0.5, 2)], dtypes=WIDE),
    functional("multi_margin_loss", [(3, 4), labels((3,), 4)], p=2, dtypes=[float32]),
    functional(
        "multilabel_margin_loss", [(4,), Input(values=[3, 0, -1, 1], dtype=int64)], dtypes=[float32]
    ),
    functional("triplet_margin_with_distance_loss", [*_PAIR, (3, 4)], swap=True, dtypes=WIDE),
    functional("linear_cross_entropy", [(3, 2), (4, 2), labels((3,), 4)], dtypes=WIDE),
    functional(
        "ctc_loss",
        [Input((3, 2, 3), -3, 0), Input(values=[[1, 1], [2, 0]], dtype=int64)],
        input_lengths=Input(values=[3, 2], dtype=int64),
        target_lengths=Input(values=[2, 1], dtype=int64),
        dtypes=[float32],
    ),
]

SAMPLES = [*_RARER, *_CLASSES, *_ELEMENTS]
