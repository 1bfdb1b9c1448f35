"""Writing a sample of `nn.functional` in one line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, HALF_DTYPES, Shape, float32, float64, int64
from ctorch.dispatch import dtype as DType
from ctorch.testing._sample import Input, Sample

SAMPLES: list[Sample] = []

WIDE = (float32, float64)
# Second gradients are compared in float64, so this is for calls where PyTorch's are of no use.
FIRST_ORDER = (*HALF_DTYPES, float32)


def labels(shape: Shape, classes: int) -> Input:
    return Input(shape, 0, classes, dtype=int64)


def constant(shape: Shape, low: float = 0.5, high: float = 2.0) -> Input:
    """An input that gets no gradient."""
    return Input(shape, low, high, differentiable=False)


def _described(each: Input | Shape) -> str:
    if not isinstance(each, Input):
        return str(list(each))
    kind = f" {each.dtype.name}" if each.dtype else ""
    return f"{list(each.shape) if each.values is None else each.values}{kind}"


def functional(
    name: str,
    inputs: Sequence[Input | Shape],
    /,
    *,
    dtypes: Sequence[DType] = FLOAT_DTYPES,
    raises: type[Exception] | None = None,
    random: bool = False,
    reads_values: bool = False,
    **options: Any,
) -> Sample:
    """A call of `nn.functional.<name>`. An option that is an `Input` is passed as a tensor."""
    named = {key: value for key, value in options.items() if isinstance(value, Input)}

    def function(T: Any, *tensors: Any) -> Any:
        keywords = options | dict(zip(named, tensors[len(inputs) :], strict=True))
        return getattr(T.nn.functional, name)(*tensors[: len(inputs)], **keywords)

    shown = [f"{k}={_described(v) if k in named else v}" for k, v in options.items()]
    title = f"functional.{name}({', '.join([*map(_described, inputs), *shown])})"
    operands = [*inputs, *named.values()]
    dtypes = [float32] if raises else dtypes
    return Sample(
        title, function, operands, dtypes, raises=raises, random=random, reads_values=reads_values
    )
