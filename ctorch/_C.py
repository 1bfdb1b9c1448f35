"""Private names of PyTorch's native module, on which libraries rely."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ctorch.frontend.core.modes import changed_mode, get_mode
from ctorch.frontend.tensor.overriding import call_unoverridden

_disabled_torch_function_impl = staticmethod(call_unoverridden)


def DisableTorchFunctionSubclass() -> AbstractContextManager[None]:
    """Inside this block, no argument overrides a call. Modes still do."""
    overrides = get_mode().overrides
    return changed_mode(overrides=overrides and overrides._replace(of_arguments=False))


def DisableTorchFunction() -> AbstractContextManager[None]:
    """Inside this block, neither an argument nor a mode overrides a call."""
    return changed_mode(overrides=None)


def _is_torch_function_enabled() -> bool:
    """Whether an argument can override a call made now."""
    overrides = get_mode().overrides
    return overrides is not None and overrides.of_arguments
