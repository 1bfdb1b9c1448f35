"""Padding with a tensor's own edges: mirrored, repeated or wrapped around."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from ctorch.dispatch import Spec
from ctorch.dispatch.dtypes import INEXACT_DTYPES
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.memory_formats import contiguous_format
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# For each of the last dimensions, how much is added before and after it. None is negative.
Margins: TypeAlias = Sequence[tuple[int, int]]


def _grown(input: Spec, margins: Margins, sign: int) -> Spec:
    amounts = [0] * (input.ndim - len(margins)) + [sum(each) for each in margins]
    sizes = zip(input.shape, amounts, strict=True)
    return Spec.dense(tuple([size + sign * amount for size, amount in sizes]), input.dtype)


def _sources(input: Tensor, dim: int, before: int, after: int, mode: str) -> list[Tensor]:
    """The views of `input` that the two margins are made from."""
    size = input.shape[dim]
    places = {
        "reflect": [(1, before), (size - 1 - after, after)],
        "replicate": [(0, 1), (-1, 1)],
        "circular": [(size - before, before), (0, after)],
    }
    return [input.narrow(dim, *each) for each in places[mode]]


def _by_joining(input: Tensor, margins: Margins, mode: str) -> Tensor:
    for dim, amounts in enumerate(margins, input.ndim - len(margins)):
        head, tail = (
            each.flip(dim) if mode == "reflect" else each.expand(replaced(input.shape, dim, amount))
            for each, amount in zip(_sources(input, dim, *amounts, mode), amounts, strict=True)
        )
        input = cat([head, input, tail], dim)
    return input.contiguous()


def _by_folding(grad: Tensor, margins: Margins, mode: str) -> Tensor:
    for dim, (before, after) in enumerate(margins, grad.ndim - len(margins)):
        head, inner, tail = grad.split([before, grad.shape[dim] - before - after, after], dim)
        grad = inner.clone(memory_format=contiguous_format)
        for target, part in zip(
            _sources(grad, dim, before, after, mode), (head, tail), strict=True
        ):
            target.add_(part.flip(dim) if mode == "reflect" else part.sum_to_size(target.shape))
    return grad


PAD_EDGES: Operation = Operation(
    "pad_edges(input; margins, mode)",
    lambda input, margins, mode: _grown(input, margins, 1),
    gradient=(lambda grad, margins, mode: call(PAD_EDGES_BACKWARD, grad, margins, mode),),
    decomposition=_by_joining,
)
PAD_EDGES_BACKWARD = Operation(
    "pad_edges_backward(input; margins, mode)",
    lambda input, margins, mode: _grown(input, margins, -1),
    dtypes=INEXACT_DTYPES,
    gradient=(lambda grad, margins, mode: call(PAD_EDGES, grad, margins, mode),),
    decomposition=_by_folding,
)
