"""Adding the names of `names.py` to modules, and explaining those that stay missing."""

from __future__ import annotations

import importlib.util
import pkgutil
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ctorch._standin.names import HIDDEN, NAMES, Alias

MISSING = "this is ctorch, standing in for PyTorch, and it does not have that"


# The modules that have no file, and hold only listed names.
made: list[ModuleType] = []


def add_library_names(module: ModuleType) -> None:
    """Give `module` the names and the submodules that are listed for it, and hide those to hide."""
    path = module.__name__.removeprefix("c")
    listed, own = NAMES.get(path, {}), vars(module).get("__getattr__")

    def find(name: str) -> Any:
        if name in listed:
            value = listed[name]
            value = pkgutil.resolve_name(value.path) if isinstance(value, Alias) else value
            setattr(module, name, value)
            return value
        if own is not None:
            try:
                return own(name)
            except AttributeError as error:
                if "has no attribute" not in str(error):
                    raise
        raise AttributeError(f"module {path!r} has no attribute {name!r}: {MISSING}")

    vars(module)["__getattr__"] = find
    _add_submodules(module, path)
    for owner, method in HIDDEN.get(path, ()):
        delattr(getattr(module, owner), method)


def _add_submodules(module: ModuleType, path: str) -> None:
    below = (each.removeprefix(f"{path}.") for each in NAMES if each.startswith(f"{path}."))
    for child in dict.fromkeys(each.partition(".")[0] for each in below):
        name = f"{module.__name__}.{child}"
        if name in sys.modules or PathFinder.find_spec(name, vars(module).get("__path__", [])):
            continue
        submodule = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
        sys.modules[name] = vars(module)[child] = submodule
        made.append(submodule)
        add_library_names(submodule)
