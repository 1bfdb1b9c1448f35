"""Spectral normalisation as a hook, which computes the weight before each call."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.utils import _weight_norms as norms
from ctorch.nn.utils._norm_hooks import made_plain, parameter_of, taken_hook
from ctorch.nn.utils.parametrize import AnyModule

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]


@dataclass
class SpectralNorm:
    """The hook of `spectral_norm`."""

    name: str
    n_power_iterations: int
    dim: int
    eps: float

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        """The weight over the estimate of its largest singular value."""
        weight, u, v = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = norms.as_matrix(weight, self.dim)
        refine = partial(norms.refine, matrix.mT, v, u, self.n_power_iterations, self.eps)
        largest = norms.largest_singular_value(matrix, u, v, refine if do_power_iteration else None)
        normalized: Tensor = weight / largest
        return normalized

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Train `weight_orig`, and divide it by its largest singular value, refined in training.

    The weight is computed before each call of `module`, which is returned. `name` is the parameter,
    and the other arguments are those of `parametrizations.spectral_norm`.
    """
    weight, dim = parameter_of("spectral_norm", module, name), norms.output_dim(module, dim)
    u, v = norms.first_vectors(weight, dim, n_power_iterations, eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, name, weight.detach())  # initialisers write to it under its old name
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    module.register_forward_pre_hook(SpectralNorm(name, n_power_iterations, dim, eps))
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undo `spectral_norm` of the parameter `name`, keeping its present value."""
    hook = taken_hook("remove_spectral_norm", module, SpectralNorm, name)
    return made_plain(module, name, hook.compute_weight(module, False), "orig", "u", "v")
