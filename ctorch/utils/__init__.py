"""Data loading, recomputation and DLPack capsules."""

import importlib as _importlib
import typing as _typing

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        if name in ("checkpoint", "data", "dlpack", "hooks"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
