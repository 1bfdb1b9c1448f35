"""The device and dtype of tensors made without naming either."""

from __future__ import annotations

from ctorch.dispatch import device, dtype, float32, registry

HOST = device("cpu")

registry.install_hints[HOST.type] = (
    "From a clone of ctorch, run: pip install . ./plugins/cpu_numpy ./plugins/cpu_numba"
)

_default_dtype = float32


def get_default_dtype() -> dtype:
    """The dtype that Python floats become."""
    return _default_dtype


def set_default_dtype(d: dtype, /) -> None:
    """Choose the dtype that Python floats become, for the whole process."""
    global _default_dtype
    if not isinstance(d, dtype) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, got {d!r}")
    _default_dtype = d
