"""The ops, a module per family: public function, shape rule, gradient and decomposition."""

import importlib
import pkgutil


def declare_all() -> None:
    """Import every family, so that each op exists before a plugin offers a kernel for it."""
    for family in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(family.name)
