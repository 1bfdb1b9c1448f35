"""Refusing a step that a subclass or a mode would have changed.

PyTorch updates a parameter with in-place methods, which can be overridden. Here an update is one
op, so those methods are tried on a copy, to see whether they do anything of their own.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ctorch.frontend.core.layouts import strided
from ctorch.frontend.core.modes import call_with, no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.copying import set_user_attributes, user_attributes
from ctorch.frontend.tensor.overriding import active_modes
from ctorch.frontend.tensor.subclasses import redefines
from ctorch.optim.optimizer import Optimizer

_METHODS = ("add_", "addcdiv_", "addcmul_", "mul_")


def may_be_overridden(param: Tensor) -> bool:
    """Whether the class of `param` has a say in the methods that would update it."""
    return redefines(type(param), _METHODS)


@contextmanager
def checking_overrides(optimizer: Optimizer) -> Iterator[None]:
    """Raise after the step in this block if an override would have given other values."""
    watched = [
        (param, call_with(None, _copy_of, param), group["lr"])
        for group in optimizer.param_groups
        for param in group["params"]
        if (active_modes() or may_be_overridden(param)) and call_with(None, _is_stepped, param)
    ]
    yield
    for param, before, lr in watched:
        for name, operands, options in call_with(None, _trials, param, before, lr):
            tried = call_with(None, _twin_of, param, before)
            with no_grad():
                getattr(tried, name)(*operands, **options)
            if not call_with(None, _is_plain_result, tried, before, name, operands, options):
                raise NotImplementedError(
                    f"{type(optimizer).__name__}: {type(param).__name__}, or a mode, changes what "
                    f"{name} does, and the built-in update does not call it. Change the parameter "
                    "after step(), or write the step in a subclass of Optimizer"
                )


def _is_stepped(param: Tensor) -> bool:
    return param._grad is not None and param.layout is strided and param._key.backend.holds_values


def _copy_of(tensor: Any) -> Tensor:
    return Tensor._make_subclass(Tensor, tensor).clone()


def _twin_of(param: Tensor, values: Tensor) -> Tensor:
    twin = Tensor._make_subclass(type(param), values.clone(), param.requires_grad)
    set_user_attributes(twin, user_attributes(param))
    return twin


def _trials(param: Tensor, before: Tensor, lr: Any) -> list[tuple[str, Any, dict[str, Any]]]:
    change, ones = _copy_of(param) - before, before.new_ones(before.shape)
    return [
        ("add_", [_copy_of(param._grad)], {"alpha": -float(lr)}),
        ("add_", [change], {"alpha": 1.0}),
        ("addcdiv_", [change, ones], {"value": 1.0}),
        ("addcmul_", [change, ones], {"value": 1.0}),
        ("mul_", [0.999], {}),
    ]


def _is_plain_result(tried: Tensor, before: Tensor, name: str, operands: Any, options: Any) -> bool:
    expected = getattr(before.clone(), name)(*operands, **options)
    return _copy_of(tried).allclose(expected, rtol=0, atol=0, equal_nan=True)
