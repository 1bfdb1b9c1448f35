"""The names under which files refer to ctorch's own classes and functions.

Pickle would name the module that defines each, which could then never move. Public names stay.
"""

from __future__ import annotations

import pickle
import pkgutil
import sys
import warnings
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from ctorch.dispatch.naming import package_name
from ctorch.frontend.core.memory_formats import memory_format
from ctorch.frontend.tensor import Tensor

_INTERNAL = ("._", "ctorch.frontend", "ctorch.dispatch")


def is_ours(value: object) -> bool:
    """Whether `value` belongs to ctorch, and is of a kind that pickle stores by name."""
    if not isinstance(value, type | FunctionType | memory_format):
        return False
    return str(value.__module__).partition(".")[0] in ("ctorch", package_name())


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
        method = getattr(Tensor, name)
        # While a subclass overrides functions, a method is a wrapper of its `bare` function.
        for each in () if name.startswith("_") else (method, getattr(method, "bare", None)):
            if is_ours(each):
                names.setdefault(id(each), f"ctorch.Tensor.{name}")
    return names


def resolve(name: str) -> Any:
    """The class or function of ctorch at the dotted path `name`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise pickle.UnpicklingError(
            f"load: the file needs {name}, which this release lacks; upgrade ctorch"
        ) from error


def warn_of_internals(values: Iterable[Any]) -> None:
    """Tell the caller of `save` that the file names `values`, which have no public path."""
    for value in values:
        warnings.warn(
            f"save: {value.__module__}.{value.__qualname__} is internal to ctorch, so a later "
            "release may not read this file. Save a state_dict(), or use save_checkpoint",
            stacklevel=4,
        )
