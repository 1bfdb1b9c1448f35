"""Samples of the normalisations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ctorch.testing._sample import Input, Sample
from ctorch.testing._samples.nn_support import FIRST_ORDER, WIDE, constant, functional

_RUNNING = [constant((3,), -1, 1), constant((3,))]


def _with_statistics(name: str, from_batch: bool) -> Callable[..., Any]:
    def function(T: Any, x: Any, mean: Any, variance: Any, *affine: Any) -> Any:
        mean, variance = mean.clone(), variance.clone()
        weight, bias = affine or (None, None)
        output = getattr(T.nn.functional, name)(x, mean, variance, weight, bias, from_batch, 0.3)
        return output, mean, variance

    return function


SAMPLES = [
    *(
        Sample(
            f"functional.{name} of {list(shape)} by {'its own' if own else 'running'} statistics",
            _with_statistics(name, own),
            [shape, *_RUNNING, *affine],
        )
        for own in (True, False)
        for name, shape, affine in [
            ("batch_norm", (4, 3, 5, 6), [(3,), (3,)]),
            ("batch_norm", (9, 3), []),
            ("instance_norm", (2, 3, 4, 5), [(3,), (3,)]),
        ]
    ),
    # With nothing to record, evaluation is one op rather than its decomposition.
    functional("batch_norm", [constant((2, 3, 4, 5), -3, 3), *_RUNNING, *_RUNNING]),
    functional("batch_norm", [(1, 3), *_RUNNING], training=True, raises=ValueError),
    functional("batch_norm", [(2, 4), *_RUNNING], training=True, raises=RuntimeError),
    functional("instance_norm", [(2, 3, 7)]),
    functional("instance_norm", [(2, 3, 1)], raises=ValueError),
    functional(
        "layer_norm", [(2, 3, 37)], normalized_shape=(37,), weight=Input((37,)), bias=Input((37,))
    ),
    functional("layer_norm", [(2, 3, 4)], normalized_shape=(3, 4), weight=Input((3, 4)), eps=0.1),
    functional("layer_norm", [(6,)], normalized_shape=(6,), bias=Input((6,)), dtypes=FIRST_ORDER),
    functional("layer_norm", [(0, 6)], normalized_shape=(6,), weight=Input((6,))),
    functional("layer_norm", [(2, 3)], normalized_shape=(2,), raises=RuntimeError),
    functional(
        "layer_norm", [(2, 3)], normalized_shape=(3,), weight=Input((2,)), raises=RuntimeError
    ),
    functional("rms_norm", [(2, 3, 8)], normalized_shape=(8,), weight=Input((8,))),
    functional("rms_norm", [(2, 3, 4)], normalized_shape=(3, 4), eps=0.1),
    functional("group_norm", [(2, 6, 3, 4)], num_groups=3, weight=Input((6,)), bias=Input((6,))),
    functional("group_norm", [(3, 8)], num_groups=2),
    functional("group_norm", [(2, 6, 3)], num_groups=4, raises=RuntimeError),
    functional("normalize", [(3, 5)]),
    functional("normalize", [(3, 5)], p=1.0, dim=0, dtypes=WIDE),
    functional("cosine_similarity", [(3, 5), (1, 5)], dtypes=WIDE),
    functional("pairwise_distance", [(3, 5), (3, 5)], dtypes=WIDE),
]
