"""Samples of the ops that take a half type beside float32, which only some devices are given."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

from ctorch.dispatch import OPS, float16, float32
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.ops.nn.softmax import MIXED_CROSS_ENTROPY
from ctorch.testing._sample import Input, Sample
from ctorch.testing._samples.nn_support import labels


def _arithmetic(name: str, T: Any, input: Any, other: Any) -> Any:
    if T.__name__ == "ctorch":
        op = cast(Operation, OPS[f"mixed_{name}"])
        return call(op, input, other), call(op, other, input)
    return getattr(T, name)(input, other), getattr(T, name)(other, input)


def _cross_entropy(T: Any, input: Any, target: Any) -> Any:
    if T.__name__ == "ctorch":
        return call(MIXED_CROSS_ENTROPY, input, target, 1, "mean")[0].to(input.dtype)
    return T.nn.functional.cross_entropy(input.float(), target, ignore_index=1).to(input.dtype)


_HALF = Input((3, 4), dtype=float16, differentiable=False)
SAMPLES = [
    *(
        Sample(f"mixed {name}", partial(_arithmetic, name), [(4,), _HALF], [float32])
        for name in ("add", "sub", "mul")
    ),
    Sample("mixed cross_entropy", _cross_entropy, [(9, 3), labels((9,), 3)], [float16, float32]),
]
