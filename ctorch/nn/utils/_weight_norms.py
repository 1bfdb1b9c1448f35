"""The arithmetic of weight and spectral normalisation, which hooks and parametrizations share."""

from __future__ import annotations

from collections.abc import Callable

from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.core.size import wrap_dim
from ctorch.frontend.ops.random.sampling import randn
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules.module import Module
from ctorch.utils._once import once


def weight_of(caller: str, module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{caller}: {type(module).__name__} has no tensor {name!r}")
    return weight


def lengths(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 stands for the whole tensor."""
    if dim == -1:
        return weight.norm()
    dim = wrap_dim("weight_norm", dim, weight.ndim)
    others = [each for each in range(weight.ndim) if each != dim]
    return weight.norm(2, others, True) if others else weight.abs()


def with_lengths(magnitude: Tensor, direction: Tensor, dim: int) -> Tensor:
    return direction * (magnitude / lengths(direction, dim))


def output_dim(module: Module, dim: int | None) -> int:
    """The dimension of a weight that its outputs lie along, unless `dim` says."""
    return int(getattr(module, "transposed", False)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def first_vectors(weight: Tensor, dim: int, iterations: int, eps: float) -> tuple[Tensor, Tensor]:
    """Random guesses at the singular vectors."""
    if iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, got {iterations}")
    left, right = (
        F.normalize(randn(size, dtype=weight.dtype, device=weight.device), dim=0, eps=eps)
        for size in as_matrix(weight, dim).shape
    )
    return left, right


@no_grad()
def refine(matrix: Tensor, first: Tensor, second: Tensor, iterations: int, eps: float) -> None:
    """Power iterations, in place. `first` is the left singular vector of `matrix`."""
    for _ in range(iterations):
        first.copy_(F.normalize(matrix @ second, dim=0, eps=eps))
        second.copy_(F.normalize(first @ matrix, dim=0, eps=eps))


def largest_singular_value(
    matrix: Tensor, u: Tensor, v: Tensor, update: Callable[[], None] | None
) -> Tensor:
    """The estimate from the singular vectors `u` and `v`, which `update` refines first."""

    def vectors() -> tuple[Tensor, Tensor]:
        if update is not None:
            update()
        # Copies, because a second call before backward refines the vectors again.
        return u.clone(), v.clone()

    left, right = once(vectors)
    return (left * (matrix @ right)).sum()
