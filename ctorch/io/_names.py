"""The names under which files refer to ctorch's own classes and functions.

Pickle would name the module that defines each, which could then never move. Public names stay.
"""

from __future__ import annotations

import sys
from types import FunctionType

from ctorch.frontend.core.memory_formats import memory_format
from ctorch.frontend.tensor import Tensor

_INTERNAL = ("._", "ctorch.frontend", "ctorch.dispatch")


def is_ours(value: object) -> bool:
    """Whether `value` belongs to ctorch, and is of a kind that pickle stores by name."""
    if not isinstance(value, type | FunctionType | memory_format):
        return False
    return str(value.__module__).partition(".")[0] == "ctorch"


def public_names() -> dict[int, str]:
    """By id, the shortest public path to each such value that has been imported."""
    modules = [
        name
        for name in list(sys.modules)
        if name.partition(".")[0] == "ctorch" and not any(part in name for part in _INTERNAL)
    ]
    names: dict[int, str] = {}
    for module in sorted(modules, key=lambda name: (name.count("."), name)):
        members = vars(sys.modules[module])
        for name in members if module == "ctorch" else members.get("__all__", ()):
            if not name.startswith("_") and is_ours(members.get(name)):
                names.setdefault(id(members[name]), f"{module}.{name}")
    for name in dir(Tensor):
        if not name.startswith("_") and is_ours(method := getattr(Tensor, name)):
            names.setdefault(id(method), f"ctorch.Tensor.{name}")
    return names
