"""Data loading, recomputation and DLPack capsules."""

import importlib as _importlib
import typing as _typing

from ctorch.frontend.tensor.swapping import swap_tensors

__all__ = ["checkpoint", "data", "dlpack", "hooks", "swap_tensors"]

# Each loads on first use, so that importing one does not import the others.
if _typing.TYPE_CHECKING:
    from ctorch.utils import checkpoint, data, dlpack, hooks
else:

    def __getattr__(name):
        if name in (*__all__, "_pytree"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
