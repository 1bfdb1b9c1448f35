"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined."""
    return cat([each.reshape(-1) for each in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each of `parameters` a view of its stretch of `vec`, undoing `parameters_to_vector`."""
    targets = list(parameters)
    for target, piece in zip(targets, vec.split([each.numel() for each in targets]), strict=True):
        target.data = piece.view(target.shape)
