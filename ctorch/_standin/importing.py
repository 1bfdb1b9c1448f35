"""Giving each of ctorch's modules a second name under `torch`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import ctorch
from ctorch._standin.extensions import refuse_libtorch
from ctorch._standin.serving import MISSING, add_library_names, made
from ctorch.dispatch.naming import is_standing_in
from ctorch.torch_version import TorchVersion

VERSION = TorchVersion("2.13.0+ctorch")
_INTERNAL = ("ctorch.frontend", "ctorch.dispatch", "ctorch._standin")


def install() -> None:
    """Make ctorch the module `torch` of this process."""
    if is_standing_in():
        return
    ctorch.__version__ = VERSION
    sys.meta_path.insert(0, _Finder)
    loaded = [name for name in sys.modules if name.partition(".")[0] == "ctorch"]
    # The deepest come first, as if they were imported now, so classes get the same names.
    for name in sorted(loaded, key=lambda name: -name.count(".")):
        _adopt(sys.modules[name])


def _adopt(module: ModuleType) -> None:
    """List `module` under its name in `torch`, and make its classes say that they live there."""
    if module.__name__.startswith(_INTERNAL):
        return
    add_library_names(module)
    for each in (module, *made):
        sys.modules[each.__name__.removeprefix("c")] = each
    for name in vars(module).get("__all__", ()):
        member = vars(module).get(name)
        if isinstance(member, type) and member.__module__.partition(".")[0] == "ctorch":
            home = member.__module__
            if home.startswith(_INTERNAL) or "._" in home:
                home = module.__name__
            if "._" not in home and member.__name__ == name:
                member.__module__ = home.removeprefix("c")


class _Finder:
    """Finds `torch.x` as `ctorch.x`, and watches what else is imported."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package == "torch":
            found = importlib.util.find_spec(f"c{name}")
            if found is None:
                return _missing(name)
            spec = ModuleSpec(name, _Alias(), origin=found.origin)
            spec.submodule_search_locations = found.submodule_search_locations
            return spec
        found = PathFinder.find_spec(name, path)
        if package != "ctorch":
            if found and isinstance(found.loader, ExtensionFileLoader) and _is_importing():
                refuse_libtorch(name, found.loader.path)
            return None
        if found is None:
            return _missing(name.removeprefix("c"))
        if found.loader is not None:
            found.loader = _Adopting(found.loader)
        return found


def _is_importing() -> bool:
    """Whether the finder was asked by an import, and not by `importlib.util.find_spec`."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return frame.f_back is not None and frame.f_back.f_code.co_name == "_find_and_load_unlocked"


def _missing(name: str) -> ModuleSpec | None:
    """Fail an import with the reason. A library that only asks for a module must get None."""
    if _is_importing():
        raise ModuleNotFoundError(f"No module named {name!r}: {MISSING}", name=name)
    return None


class _Alias(Loader):
    """Loads `torch.x` by importing `ctorch.x`. An import gives what `sys.modules` holds last."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"c{module.__name__}")


class _Adopting(Loader):
    """Loads one of ctorch's modules as `loader` does, and then adopts it."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _adopt(sys.modules[module.__name__])
