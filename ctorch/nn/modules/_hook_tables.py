"""Where a module keeps its hooks. Libraries read and edit these tables by PyTorch's names."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ctorch.frontend.autograd.hooks import Hook, add_hook
from ctorch.frontend.autograd.tracking import RemovableHandle
from ctorch.nn.modules._global_hooks import GLOBAL_HOOKS, global_hooks

if TYPE_CHECKING:
    from ctorch.nn.modules.module import Module

# Each table of functions by id: its event in files of release 0.1, and the flags of its hooks.
# A flag has a table too, such as `_forward_hooks_with_kwargs`, of the ids for which it is set.
_EVENTS = {
    "_forward_pre_hooks": ("before_forward", "with_kwargs"),
    "_forward_hooks": ("after_forward", "with_kwargs", "always_called"),
    "_backward_pre_hooks": ("before_backward",),
    "_backward_hooks": ("after_backward",),
    "_state_dict_pre_hooks": ("before_save",),
    "_state_dict_hooks": ("after_save", "may_replace"),
    "_load_state_dict_pre_hooks": ("before_load", "with_module"),
    "_load_state_dict_post_hooks": ("after_load",),
}
TABLES = (*_EVENTS, *(f"{table}_{flag}" for table, row in _EVENTS.items() for flag in row[1:]))


def add_tables(module: Module) -> None:
    """Give `module` the tables that it lacks, with the hooks of a file of release 0.1."""
    attributes = vars(module)
    attributes.update({name: OrderedDict() for name in TABLES if name not in attributes})
    if "_hooks" in attributes and _is_saved_form(attributes["_hooks"]):
        saved = attributes.pop("_hooks")
        for table, (event, *flags) in _EVENTS.items():
            for function, *values in saved.get(event, {}).values():
                register(module, table, function, **dict(zip(flags, values, strict=False)))


def _is_saved_form(hooks: object) -> bool:
    """Whether an attribute `_hooks` is that of release 0.1, and not a subclass's own."""
    events = {row[0] for row in _EVENTS.values()}
    return type(hooks) is dict and bool(hooks) and hooks.keys() <= events


def register(
    module: Module, table: str, function: Callable[..., Any], prepend: bool = False, **flags: bool
) -> RemovableHandle:
    functions = getattr(module, table)
    for flag in _EVENTS[table][1:]:  # a removed hook leaves its flags, and its id may come again
        ids = getattr(module, f"{table}_{flag}")
        for key in ids.keys() - functions.keys():
            del ids[key]
    handle = add_hook(functions, function, prepend)
    for flag in filter(flags.get, flags):
        getattr(module, f"{table}_{flag}")[handle.id] = True
    return handle


def listed(module: Module, table: str, *flags: str) -> list[Hook]:
    """Each function of a table, in running order, with its value of each of the flags."""
    own = [
        (function, *[key in getattr(module, f"{table}_{flag}") for flag in flags])
        for key, function in getattr(module, table).items()
    ]
    return global_hooks(table, *flags) + own if GLOBAL_HOOKS else own
