"""Samples of the activation functions, softmax and dropout."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import float32, float64
from ctorch.testing._sample import Input, Sample
from ctorch.testing._samples.nn_support import WIDE, functional

_CORNERS = Input(values=[-200.0, -30.0, -6.0, -1.0, 0.0, 1.0, 6.0, 30.0, 200.0])

_ACTIVATIONS: list[tuple[str, dict[str, Any]]] = [
    ("relu", {}),
    ("sigmoid", {}),
    ("tanh", {}),
    ("silu", {}),
    ("gelu", {}),
    ("gelu", {"approximate": "tanh"}),
    ("leaky_relu", {"negative_slope": 0.2}),
    ("elu", {"alpha": 0.5}),
    ("celu", {"alpha": 2.0}),
    ("selu", {}),
    ("hardtanh", {"min_val": -1.0, "max_val": 6.0}),
    ("relu6", {}),
    ("hardswish", {}),
    ("threshold", {"threshold": 1.0, "value": -2.0}),
    ("softplus", {}),
    ("softplus", {"beta": 2.0, "threshold": 3.0}),
    ("logsigmoid", {}),
    ("mish", {}),
    ("softsign", {}),
]


def _overwriting(name: str) -> Sample:
    def function(T: Any, x: Any) -> Any:
        hidden = x * 2
        return getattr(T.nn.functional, name)(hidden, inplace=True), hidden

    return Sample(f"functional.{name} in place", function, [(3, 5)], WIDE)


SAMPLES = [
    *(
        functional(name, [(3, 4)], dtypes=WIDE)
        for name in ("hardshrink", "softshrink", "tanhshrink")
    ),
    functional("softmin", [(3, 4)], dim=1, dtypes=WIDE),
    functional("rrelu", [(3, 4)], training=True, random=True, dtypes=WIDE),
    functional("alpha_dropout", [(3, 4)], training=True, random=True, dtypes=WIDE),
    *(functional(name, [(3, 7)], **options) for name, options in _ACTIVATIONS),
    *(functional(name, [_CORNERS], dtypes=[float32], **options) for name, options in _ACTIVATIONS),
    *map(_overwriting, ["relu", "silu", "leaky_relu", "elu", "relu6", "hardswish"]),
    # In float64, PyTorch's gradient keeps the rounding of 1 / 6 to float32.
    functional("hardsigmoid", [Input((3, 7), -5, 5)], dtypes=[float32]),
    functional("prelu", [(2, 3, 4), (3,)]),
    functional("prelu", [(5,), (1,)]),
    functional("prelu", [(2, 3), (2,)], raises=RuntimeError),
    functional("glu", [(3, 4)]),
    functional("glu", [(3, 4)], dim=0, raises=RuntimeError),
    functional("gelu", [(3,)], approximate="erf", raises=RuntimeError),
    *(
        functional(name, [shape], dim=dim)
        for name in ("softmax", "log_softmax")
        for shape, dim in [((3, 37), -1), ((2, 5, 3), 1), ((), 0), ((0, 3), 1)]
    ),
    functional("log_softmax", [Input((2, 3), 500, 900)], dtypes=[float64], dim=1),
    functional("softmax", [(3, 4)], dim=2, raises=IndexError),
    functional("dropout", [(4, 9)], p=0.3, random=True),
    functional("dropout", [(4, 9)], p=1.0),
    functional("dropout", [(4, 9)], training=False),
    functional("dropout", [(4,)], p=1.5, raises=ValueError),
    functional("dropout1d", [(2, 3, 4)], random=True),
    functional("dropout2d", [(2, 3, 4, 2)], random=True),
]
