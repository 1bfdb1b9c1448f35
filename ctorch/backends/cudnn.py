"""What cuDNN is allowed to do."""

import sys as _sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from ctorch.dispatch import preferences as _preferences

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "flags"]

enabled: bool
allow_tf32: bool
benchmark: bool
deterministic: bool


@contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    *,
    deterministic: bool = False,
    allow_tf32: bool = True,
) -> Iterator[None]:
    """Set all four switches for a `with` block. As in PyTorch, `enabled` defaults to False.

    cuDNN is used only if `enabled`. `benchmark` lets it time algorithms to choose one,
    `deterministic` keeps it to repeatable ones, and `allow_tf32` lets float32 convolutions round to
    TF32.
    """
    module = _sys.modules[__name__]
    before = module.enabled, module.benchmark, module.deterministic, module.allow_tf32
    _set_all(enabled, benchmark, deterministic, allow_tf32)
    try:
        yield
    finally:
        _set_all(*before)


def _set_all(*values: bool) -> None:
    fields = ("vendor_layers", "benchmark", "deterministic", "convolution_tf32")
    _preferences.update(**dict(zip(fields, map(bool, values), strict=True)))


def _switch(field: str, meaning: str) -> property:
    return property(
        lambda module: getattr(_preferences.current, field),
        lambda module, value: _preferences.update(**{field: bool(value)}),
        doc=meaning,
    )


class _Switches(ModuleType):
    enabled = _switch("vendor_layers", "Whether cuDNN is used where it is installed.")
    allow_tf32 = _switch("convolution_tf32", "Whether float32 convolutions may round to TF32.")
    benchmark = _switch("benchmark", "Whether algorithms may be timed to choose one.")
    deterministic = _switch("deterministic", "Whether only repeatable algorithms may be chosen.")


# Only its class lets a module see an assignment.
_sys.modules[__name__].__class__ = _Switches
