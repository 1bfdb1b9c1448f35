"""The questions that code asks of a tensor before it decides how to treat it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from ctorch.dispatch import Shape
from ctorch.dispatch.spec import memory_order
from ctorch.frontend.autograd.history import View
from ctorch.frontend.tensor.host import truth

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _is_on(device_type: str) -> property:
    def answer(self: Tensor) -> bool:
        return self.device.type == device_type

    return property(answer, doc=f'Whether the device\'s type is "{device_type}".')


def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return input.dtype.is_signed


def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is other than zero."""
    return truth(input)


def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether both tensors have the same shape."""
    return input.shape == other.shape


def is_inference(input: Tensor) -> bool:
    """False, because `inference_mode` makes ordinary tensors."""
    return False


def get_device(input: Tensor) -> int:
    """The device's index, or -1 for one that has none, as the host."""
    return -1 if input.device.index is None else input.device.index


class QueryMethods:
    __slots__ = ()

    is_cpu = _is_on("cpu")
    is_cuda = _is_on("cuda")
    is_ipu = _is_on("ipu")
    is_maia = _is_on("maia")
    is_meta = _is_on("meta")
    is_mps = _is_on("mps")
    is_mtia = _is_on("mtia")
    is_vulkan = _is_on("vulkan")
    is_xla = _is_on("xla")
    is_xpu = _is_on("xpu")

    # Code written for PyTorch asks, although ctorch has no such tensors.
    is_mkldnn: ClassVar[bool] = False
    is_nested: ClassVar[bool] = False
    is_quantized: ClassVar[bool] = False

    get_device = get_device
    is_inference = is_inference
    is_nonzero = is_nonzero
    is_same_size = is_same_size
    is_signed = is_signed

    @property
    def _base(self: Any) -> Tensor | None:
        """The tensor that this one is a view of, or None."""
        return self._history.root() if isinstance(self._history, View) else None

    def _is_view(self) -> bool:
        return self._base is not None

    def dim_order(self: Any) -> Shape:
        """The dimensions as they lie in memory, from the outermost."""
        return memory_order(self.shape, self.stride())
