"""Everything a plugin needs: dtypes, devices, op schemas, the contract and the registry."""

from typing import TYPE_CHECKING, Any

from ctorch.dispatch import preferences, registry, streams
from ctorch.dispatch.contract import (
    API_VERSION,
    Allocation,
    Backend,
    DeviceUnavailableError,
    Handle,
    HostArray,
    Kernel,
    LinAlgError,
    MemoryUse,
    OutOfMemoryError,
    Plugin,
    PluginError,
    hookimpl,
)
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    FLOAT_DTYPES,
    HALF_DTYPES,
    INTEGER_DTYPES,
    NUMERIC_DTYPES,
    bfloat16,
    bool_,
    complex64,
    complex128,
    dtype,
    dtype_from_numpy,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from ctorch.dispatch.op import OPS, Op
from ctorch.dispatch.spec import Shape, Spec, span

if TYPE_CHECKING:
    from ctorch.dispatch.source import Dialect, SourceArray, SourceBackend

__all__ = [
    "ALL_DTYPES",
    "API_VERSION",
    "COMPLEX_DTYPES",
    "FLOAT_DTYPES",
    "HALF_DTYPES",
    "INTEGER_DTYPES",
    "NUMERIC_DTYPES",
    "OPS",
    "Allocation",
    "Backend",
    "DeviceUnavailableError",
    "Dialect",
    "Handle",
    "HostArray",
    "Kernel",
    "LinAlgError",
    "MemoryUse",
    "Op",
    "OutOfMemoryError",
    "Plugin",
    "PluginError",
    "Shape",
    "SourceArray",
    "SourceBackend",
    "Spec",
    "bfloat16",
    "bool_",
    "complex64",
    "complex128",
    "device",
    "dtype",
    "dtype_from_numpy",
    "float16",
    "float32",
    "float64",
    "hookimpl",
    "int8",
    "int16",
    "int32",
    "int64",
    "preferences",
    "registry",
    "span",
    "streams",
    "uint8",
]


def __getattr__(name: str) -> Any:
    """The kernel generator is imported only by the plugins that use it."""
    if name not in ("Dialect", "SourceArray", "SourceBackend"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ctorch.dispatch import source

    return getattr(source, name)
