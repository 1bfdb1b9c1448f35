"""Losses that compare two or three inputs with each other."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.pointwise.comparison import minimum, where
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._normalization import pairwise_distance
from ctorch.nn.functional._reduction import chosen_reduction, reduced

Distance: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def _check_ranks(caller: str, *tensors: Tensor) -> None:
    if len({each.ndim for each in tensors}) > 1:
        shapes = ", ".join(str(list(each.shape)) for each in tensors)
        raise RuntimeError(f"{caller}: expected equally many dimensions, got shapes {shapes}")


@autocasting(Precision.FULL, Precision.FULL)
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far `input1` is from leading `input2` by `margin`; from trailing, for a target of -1.

    That is `max(0, margin - target * (input1 - input2))`, for a `target` of 1 or -1 in each
    element. `reduction` is as in `mse_loss`.
    """
    reduction = chosen_reduction("margin_ranking_loss", reduction, size_average, reduce)
    _check_ranks("margin_ranking_loss", input1, input2, target)
    return reduced((margin - target * (input1 - input2)).clamp(min=0), reduction)


@autocasting(Precision.FULL, Precision.FULL)
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """One less the cosine of two vectors for a target of 1; its excess over `margin` for -1.

    `input1` and `input2` are [batch, features] and `target` is [batch], or all lack the batch.
    `reduction` is as in `mse_loss`.
    """
    name = "cosine_embedding_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"{name}: expected two [batch, features] and a target of [batch], got "
            f"{list(input1.shape)}, {list(input2.shape)} and {list(target.shape)}"
        )
    first, second = (each.square().sum(-1) + 1e-12 for each in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    apart = where(target == -1, (cosine - margin).clamp(min=0), 0)
    return reduced(where(target == 1, 1 - cosine, apart), reduction)


@autocasting(Precision.FULL, Precision.FULL)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far `anchor` is from being nearer to `positive` than to `negative` by `margin`.

    The three are [batch, features], and the distance is `pairwise_distance` with `p` and `eps`.
    `margin` must be above 0. With `swap`, the distance from `positive` to `negative` counts if it
    is the shorter. `reduction` is as in `mse_loss`.
    """
    reduction = chosen_reduction("triplet_margin_loss", reduction, size_average, reduce)
    distance = partial(pairwise_distance, p=p, eps=eps)
    return _triplets(
        "triplet_margin_loss", anchor, positive, negative, distance, margin, swap, reduction
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with any measure of the distance between two batches.

    `distance_function(a, b)` returns a distance for each example, and is `pairwise_distance` by
    default. The other arguments are those of `triplet_margin_loss`.
    """
    name, distance = "triplet_margin_with_distance_loss", distance_function or pairwise_distance
    reduction = chosen_reduction(name, reduction)
    return _triplets(name, anchor, positive, negative, distance, margin, swap, reduction)


def _triplets(
    caller: str,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance: Distance,
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    if margin <= 0:
        raise ValueError(f"{caller}: the margin must be above 0, got {margin}")
    _check_ranks(caller, anchor, positive, negative)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = minimum(far, distance(positive, negative))
    return reduced((margin + near - far).clamp(min=0), reduction)
