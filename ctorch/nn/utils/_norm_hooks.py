"""Putting a hook in the place of a parameter, and the parameter back."""

from __future__ import annotations

from typing import Any

from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Parameter
from ctorch.nn.utils import _weight_norms as norms
from ctorch.nn.utils.parametrize import AnyModule


def parameter_of(caller: str, module: Module, name: str) -> Parameter:
    weight = norms.weight_of(caller, module, name)
    if not isinstance(weight, Parameter):
        raise RuntimeError(f"{caller}: {name!r} is not a Parameter; is it normalised already?")
    return weight


def taken_hook(caller: str, module: Module, kind: type[Any], name: str) -> Any:
    table = module._forward_pre_hooks
    for key, hook in table.items():
        if isinstance(hook, kind) and hook.name == name:
            del table[key]
            return hook
    raise ValueError(f"{caller}: {name!r} of {type(module).__name__} is not normalised that way")


def made_plain(module: AnyModule, name: str, weight: Tensor, *parts: str) -> AnyModule:
    for part in parts:
        delattr(module, f"{name}_{part}")
    setattr(module, name, Parameter(weight))
    return module
