"""The tables in which modules and optimizers keep the functions that users attach to them."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

from ctorch.frontend.autograd.tracking import RemovableHandle

# Hooks by event, each table in running order. An entry is the function and its options.
# Saved models hold these, so they are plain data and the events keep their names.
Hook: TypeAlias = tuple[Any, ...]
Hooks: TypeAlias = dict[str, dict[int, Hook]]


class Hooked(Protocol):
    _hooks: Hooks | None


def register(owner: Hooked, event: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
    owner._hooks = owner._hooks or {}
    return add_hook(owner._hooks.setdefault(event, {}), hook, prepend)


def add_hook(table: dict[int, Any], hook: Any, prepend: bool) -> RemovableHandle:
    earlier = dict(table)
    while (handle := RemovableHandle(table, hook)).id in earlier:  # an id from another process
        table.update(earlier)
    for key in earlier if prepend else ():
        table[key] = table.pop(key)
    return handle


def registered(owner: Hooked, event: str) -> list[Hook]:
    return list(owner._hooks.get(event, {}).values()) if owner._hooks else []
