"""Weight normalisation as a hook, which computes the weight before each call."""

from __future__ import annotations

from dataclasses import dataclass

from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Parameter
from ctorch.nn.utils import _weight_norms as norms
from ctorch.nn.utils._norm_hooks import made_plain, parameter_of, taken_hook
from ctorch.nn.utils.parametrize import AnyModule

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]


@dataclass
class WeightNorm:
    """The hook of `weight_norm`."""

    name: str
    dim: int

    def compute_weight(self, module: Module) -> Tensor:
        """The weight, from its length and its direction."""
        parts = getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v")
        return norms.with_lengths(*parts, self.dim)

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train the length, `weight_g`, and the direction, `weight_v`, of each slice along `dim`.

    The parameter `name` gives way to those two, and is computed before each call of `module`, which
    is returned. With `dim` None or -1, the whole tensor has one length.
    """
    weight, hook = (
        parameter_of("weight_norm", module, name),
        WeightNorm(name, -1 if dim is None else dim),
    )
    lengths = norms.lengths(weight.detach(), hook.dim)
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(lengths))
    module.register_parameter(f"{name}_v", Parameter(weight))
    # Outside the graph until the first call, so that the module can still be copied.
    setattr(module, name, hook.compute_weight(module).detach())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undo `weight_norm` of the parameter `name`, keeping its present value."""
    hook = taken_hook("remove_weight_norm", module, WeightNorm, name)
    return made_plain(module, name, hook.compute_weight(module), "g", "v")
