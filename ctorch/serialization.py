"""`save` and `load`, and the classes that `load` may rebuild without `weights_only=False`."""

from ctorch.io._files import load, save
from ctorch.io._pickling.gate import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)

__all__ = [
    "save",
    "load",
    "safe_globals",
    "add_safe_globals",
    "get_safe_globals",
    "clear_safe_globals",
]
