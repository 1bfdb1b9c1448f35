"""Weight and spectral normalisation as parametrizations."""

from __future__ import annotations

from functools import partial
from typing import Any

from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules.module import Module
from ctorch.nn.utils import _weight_norms as norms
from ctorch.nn.utils.parametrize import AnyModule, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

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
    """Train the length and the direction of each slice along `dim` apart.

    The module also loads the states of `nn.utils.weight_norm`.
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
        if self.training:
            norms.refine(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / norms.largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide the weight by its largest singular value, which each read in training refines."""
    weight, dim = norms.weight_of("spectral_norm", module, name), norms.output_dim(module, dim)
    function = _SpectralNorm(weight, n_power_iterations, dim, eps)
    return register_parametrization(module, name, function)
