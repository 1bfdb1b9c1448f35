"""Building a module without drawing its weights."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ctorch.nn.utils.parametrize import AnyModule

__all__ = ["skip_init"]


def skip_init(module_cls: Callable[..., AnyModule], *args: Any, **kwargs: Any) -> AnyModule:
    """Return `module_cls(*args, **kwargs)` with unset tensors. The class must take a `device`."""
    if "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: {module_cls.__name__} takes no device argument")
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
