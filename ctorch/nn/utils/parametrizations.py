"""Orthogonality, and weight and spectral normalisation, as parametrizations."""

from __future__ import annotations

from functools import partial
from typing import Any

import ctorch
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules.module import Module
from ctorch.nn.utils import _weight_norms as norms
from ctorch.nn.utils.parametrize import AnyModule, register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_FIRST_ITERATIONS = 15  # so that the estimate is of use in evaluation, before any training


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, magnitude: Tensor, direction: Tensor) -> Tensor:
        return norms.with_lengths(magnitude, direction, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norms.lengths(weight, self.dim), weight


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train the length and the direction of each slice along `dim` of the tensor `name` apart.

    With `dim` None or -1, the whole tensor has one length. It changes `module` and returns it. The
    module also loads the states of `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(partial(_rename_older_entries, name))
    return module


def _rename_older_entries(name: str, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    older = f"{prefix}{name}_g", f"{prefix}{name}_v"
    if all(path in state for path in older):
        for position, path in enumerate(older):
            state[f"{prefix}parametrizations.{name}.original{position}"] = state.pop(path)


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        u, v = norms.first_vectors(weight, dim, n_power_iterations, eps)
        if weight.ndim > 1:
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)
            norms.refine(norms.as_matrix(weight, dim), u, v, _FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = norms.as_matrix(weight, self.dim)
        u, v = self._u, self._v
        refine = partial(norms.refine, matrix, u, v, self.n_power_iterations, self.eps)
        largest = norms.largest_singular_value(matrix, u, v, refine if self.training else None)
        return weight / largest

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide the tensor `name` by its largest singular value, and return `module`.

    Each read in training refines the estimate by `n_power_iterations` steps, in which a vector's
    length counts as at least `eps`. The tensor counts as a matrix whose rows lie along `dim`, which
    is by default 0, or 1 for a transposed convolution.
    """
    weight, dim = norms.weight_of("spectral_norm", module, name), norms.output_dim(module, dim)
    function = _SpectralNorm(weight, n_power_iterations, dim, eps)
    return register_parametrization(module, name, function)


class _Orthogonal(Module):
    """Maps the lower triangle of a tall matrix to orthonormal columns, and a wide one likewise."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _upright(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, free: Tensor) -> Tensor:
        free = self._upright(free)
        (rows, columns), below = free.shape[-2:], free.tril(-1)
        if self.orthogonal_map == "householder":
            reflected = ctorch.linalg.householder_product(below, 2 / (1 + below.square().sum(-2)))
            # The diagonal holds signs, which no gradient changes.
            result = reflected * free.detach().diagonal(0, -2, -1).sign().unsqueeze(-2)
        else:
            square = F.pad(free.tril(), (0, rows - columns))
            skew, identity = square - square.mH, ctorch.eye(rows).to(free)
            if self.orthogonal_map == "cayley":
                result = ctorch.linalg.solve(identity - skew / 2, identity + skew / 2)
            else:
                result = ctorch.matrix_exp(skew)
        result = result[..., :columns]
        return self._upright(self.base @ result if hasattr(self, "base") else result)

    def right_inverse(self, value: Tensor) -> Tensor:
        if value.shape != self.shape:
            raise ValueError(
                f"orthogonal: expected shape {list(self.shape)}, got {list(value.shape)}"
            )
        tall = self._upright(value)
        if hasattr(self, "base"):
            # Further columns complete the base, and the map then starts at the identity.
            q, r = ctorch.linalg.qr(tall, "complete")
            diagonal = F.pad(r.diagonal(0, -2, -1), (0, q.shape[-1] - r.shape[-1]))
            self.base = q * ctorch.where(diagonal == 0, 1, diagonal.sgn()).unsqueeze(-2)
            return -ctorch.eye(*self.shape[-2:]).to(value).expand(self.shape).clone()
        if self.orthogonal_map != "householder":
            raise NotImplementedError("orthogonal: assigning needs use_trivialization=True")
        packed, tau = ctorch.geqrf(tall)
        # Where LAPACK left a reflection out, `forward` makes one, and the sign undoes it.
        packed.diagonal(0, -2, -1).sign_().mul_(ctorch.where(tau == 0, -1, 1))
        return self._upright(packed)


def orthogonal(
    module: AnyModule,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> AnyModule:
    """Keep the columns of the tensor `name` orthonormal, or its rows if those are fewer.

    `orthogonal_map` is "matrix_exp", which is the default for square or complex weights, "cayley",
    or "householder", the default for the rest. With `use_trivialization`, the map's result turns a
    stored matrix. It changes `module` and returns it.
    """
    weight = norms.weight_of("orthogonal", module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: needs matrices, got shape {list(weight.shape)}")
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    maps = ("matrix_exp", "cayley") + (() if weight.is_complex() else ("householder",))
    if orthogonal_map not in maps:
        raise ValueError(f"orthogonal: the map must be one of {maps}, got {orthogonal_map!r}")
    function = _Orthogonal(weight, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, function, unsafe=True)
