"""Normalisation within each example, which is the same in training and evaluation."""

from __future__ import annotations

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules._affine import Affine
from ctorch.nn.modules._printing import listed, settings
from ctorch.nn.modules.module import Module
from ctorch.nn.modules.utils import Ints, repeated

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class LayerNorm(Affine):
    """Gives the last dimensions mean 0 and variance 1, then a learned scale and shift.

    `normalized_shape` gives the sizes of those dimensions, and `eps` is added to the variance.
    `bias=False` leaves out the shift, and `elementwise_affine=False` the scale too.
    """

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = repeated(normalized_shape, 1)
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        named = settings(self, "eps", "elementwise_affine")
        return listed(self.normalized_shape, named, f"bias={self.bias is not None}")


class RMSNorm(Affine):
    """Gives the last dimensions a mean square of 1, then a learned scale.

    `normalized_shape` gives the sizes of those dimensions. `eps` is added to the mean square, and
    is by default the machine epsilon. `elementwise_affine=False` leaves out the scale.
    """

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = repeated(normalized_shape, 1)
        super().__init__(self.normalized_shape, elementwise_affine, False, device, dtype)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return listed(self.normalized_shape, settings(self, "eps", "elementwise_affine"))


class GroupNorm(Affine):
    """Normalises each group of channels, then gives each channel a learned scale and shift.

    `num_groups` must divide `num_channels`, the size of dimension 1. `eps` is added to the
    variance. `bias=False` leaves out the shift, and `affine=False` the scale too.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not make {num_groups} groups")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        named = settings(self, "eps", "affine")
        return listed(self.num_groups, self.num_channels, named, f"bias={self.bias is not None}")


class LocalResponseNorm(Module):
    """Divides each channel by a power of the mean square of `size` channels around it.

    The input is [batch, channels, ...], and the divisor is `(k + alpha * mean square) ** beta`.
    """

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {settings(self, 'alpha', 'beta', 'k')}"
