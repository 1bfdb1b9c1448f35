"""The device and dtype of tensors made without naming either."""

from __future__ import annotations

from ctorch.dispatch import FLOAT_DTYPES, bool_, device, dtype, float32, registry
from ctorch.dispatch.devices import DeviceLike, entered

_as_device = device

HOST = device("cpu")

registry.install_hints[HOST.type] = (
    "From a clone of ctorch, run: pip install . ./plugins/cpu_numpy ./plugins/cpu_numba"
)
registry.install_hints["cuda"] = (
    "From a clone of ctorch, run: pip install './plugins/cuda_cupy[cuda13]', or [cuda12] for an "
    "older driver"
)
registry.install_hints["opencl"] = "From a clone of ctorch, run: pip install ./plugins/opencl"
registry.install_hints["npu"] = (
    "From a clone of ctorch, run: pip install '.[onnx]' ./plugins/npu_openvino. "
    "That device does not train; it serves models through ctorch.npu.compile()"
)

_default_dtype = float32
_default_device = HOST


def get_default_dtype() -> dtype:
    """The dtype that Python floats become."""
    return _default_dtype


def set_default_dtype(d: dtype, /) -> None:
    """Make Python floats become the floating-point dtype `d`, for the whole process."""
    global _default_dtype
    if d not in FLOAT_DTYPES:
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, got {d!r}")
    _default_dtype = d


def default_device() -> device:
    """The name that new tensors go to. Unlike `get_default_device`, this loads no plugin."""
    blocks = entered.get()
    return blocks[-1] if blocks else _default_device


def get_default_device() -> device:
    """The device of tensors made without naming one."""
    return registry.key_for(default_device(), bool_).device


def set_default_device(device: DeviceLike | None) -> None:
    """Choose the device of tensors made without naming one, for the whole process.

    None is the host. A `with ctorch.device(...)` block overrides it.
    """
    global _default_device
    _default_device = HOST if device is None else _as_device(device)
