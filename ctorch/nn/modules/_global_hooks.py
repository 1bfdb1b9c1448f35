"""Hooks that apply to every module, in every thread. They run before a module's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.frontend.autograd.hooks import Hook
from ctorch.frontend.autograd.tracking import RemovableHandle

if TYPE_CHECKING:
    from ctorch.nn.modules.module import Module


class _Entry(NamedTuple):
    table: str  # the name of the table in which a module keeps its own hooks or members
    function: Callable[..., Any]
    flags: dict[str, bool]


# All kinds share one table, so that a module's call has only one to test.
GLOBAL_HOOKS: dict[int, _Entry] = {}


def _register(table: str, hook: Callable[..., Any], **flags: bool) -> RemovableHandle:
    if not callable(hook):
        raise TypeError(f"a global module hook must be callable, got {type(hook).__name__}")
    return RemovableHandle(GLOBAL_HOOKS, _Entry(table, hook, flags))


def global_hooks(table: str, *flags: str) -> list[Hook]:
    """Each global function for a table, in running order, with its value of each of the flags."""
    return [
        (entry.function, *[entry.flags.get(flag, False) for flag in flags])
        for entry in list(GLOBAL_HOOKS.values())
        if entry.table == table
    ]


def after_registration_hooks(module: Module, table: str, name: str, member: Any) -> Any:
    """Return `member`, or what the hooks put in its place."""
    for (function,) in global_hooks(table):
        replacement = function(module, name, member)
        member = member if replacement is None else replacement
    return member


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, args)` before any module's `forward`. It may return new arguments."""
    return _register("_forward_pre_hooks", hook)


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Call `hook(module, args[, kwargs], output)` after any `forward`. It may return an output.

    With `always_call`, it is also called if `forward` raises.
    """
    return _register("_forward_hooks", hook, with_kwargs=with_kwargs, always_called=always_call)


def register_module_full_backward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, grad_output)` in any module's backward. It may return `grad_output`."""
    return _register("_backward_pre_hooks", hook)


def register_module_full_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, grad_input, grad_output)` for any module. It may return `grad_input`."""
    return _register("_backward_hooks", hook)


def register_module_parameter_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, parameter)` as a module gets a parameter. It may return another."""
    return _register("_parameters", hook)


def register_module_buffer_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, buffer)` as a module gets a buffer. It may return another."""
    return _register("_buffers", hook)


def register_module_module_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, child)` as a module gets a child. It may return another."""
    return _register("_modules", hook)
