"""A short notation for samples that are one call: `calling("sum", of(2, 3), dim=1)`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from types import ModuleType
from typing import Any

from ctorch.dispatch import Shape, bool_, dtype, float32, float64, int64
from ctorch.testing._sample import Input, Sample

WIDE_FLOATS = (float32, float64)
NAN, INF = math.nan, math.inf


def of(*shape: int, low: float = -3.0, high: float = 3.0) -> Input:
    """A tensor in the dtype under test."""
    return Input(shape, low, high)


def holding(values: Any, element: dtype | None = None) -> Input:
    """A tensor of the given values."""
    return Input(values=values, dtype=element)


def constant(*shape: int, low: float = -3.0, high: float = 3.0) -> Input:
    """A tensor in the dtype under test that takes no gradient."""
    return Input(shape, low, high, differentiable=False)


def indices(shape: Shape, size: int) -> Input:
    """Positions in a dimension of `size`, which may repeat."""
    return Input(shape, 0, size, dtype=int64)


def mask(*shape: int) -> Input:
    """Booleans."""
    return Input(shape, dtype=bool_)


def calling(
    name: str,
    *arguments: Any,
    dtypes: Sequence[dtype] = WIDE_FLOATS,
    raises: type[Exception] | None = None,
    random: bool = False,
    reads_values: bool = False,
    **keywords: Any,
) -> Sample:
    """A call of the function `name`, such as "linalg.inv", or of a method such as "Tensor.add_".

    Each `Input` among the arguments becomes a tensor. An in-place method gets a copy to write to.
    """

    def function(framework: ModuleType, *tensors: Any) -> Any:
        remaining = iter(tensors)

        def resolved(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return type(argument)(map(resolved, argument))
            if isinstance(argument, dtype):
                return getattr(framework, argument.name)
            return next(remaining) if isinstance(argument, Input) else argument

        given = resolved(list(arguments))
        named = {keyword: resolved(value) for keyword, value in keywords.items()}
        if "device" in named:  # given as a tensor, whose device is the one under test
            named["device"] = named["device"].device
        if name.endswith("_") and not name.endswith("__"):
            given[0] = given[0].clone()
        return attrgetter(name)(framework)(*given, **named)

    spelled = [*map(_spelled, arguments), *(f"{k}={_spelled(v)}" for k, v in keywords.items())]
    label = f"{name}({', '.join(spelled)})"
    if tuple(dtypes) != WIDE_FLOATS:
        label += f" in {dtypes[0].name}" + ("..." if len(dtypes) > 1 else "")
    inputs = list(_inputs_in([*arguments, *keywords.values()]))
    return Sample(
        label, function, inputs, dtypes, raises=raises, random=random, reads_values=reads_values
    )


def making(name: str, *arguments: Any, **keywords: Any) -> Sample:
    """A call of a function that takes no tensor, and so has to be told the device."""
    return calling(name, *arguments, device=constant(), dtypes=(float32,), **keywords)


def refusing(kind: type[Exception], name: str, *arguments: Any, **keywords: Any) -> Sample:
    """A call that must raise `kind`."""
    return calling(name, *arguments, **{"dtypes": (float32,), **keywords}, raises=kind)


def _inputs_in(arguments: Sequence[Any]) -> Iterator[Input]:
    for argument in arguments:
        if isinstance(argument, Input):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from _inputs_in(argument)


def _spelled(argument: Any) -> str:
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(_spelled, argument))}]"
    if not isinstance(argument, Input):
        return argument.name if isinstance(argument, dtype) else repr(argument)
    content = "x".join(map(str, argument.shape)) if argument.values is None else argument.values
    return f"<{content}{'' if argument.dtype is None else ' ' + argument.dtype.name}>"
