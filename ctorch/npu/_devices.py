"""The devices that the "npu" plugin can compile for."""

from __future__ import annotations

from ctorch.dispatch import DeviceUnavailableError, registry
from ctorch.dispatch.inference import ModelCompiler


def model_compiler() -> ModelCompiler:
    return registry.model_compiler_for("npu") or registry.raise_unserved("npu")


def available_devices() -> list[str]:
    """The names that a model can be compiled for here, such as "CPU", "GPU" and "NPU"."""
    return model_compiler().targets()


def device_count() -> int:
    """How many NPUs there are: 0 with no plugin or no driver."""
    try:
        return model_compiler().device_count()
    except DeviceUnavailableError:
        return 0


def is_available() -> bool:
    """Whether there is an NPU to compile for."""
    return device_count() > 0
