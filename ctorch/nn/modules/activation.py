"""Activation functions as layers. PyTorch's path to `MultiheadAttention` leads here too."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn import init as initial
from ctorch.nn.modules._attention import MultiheadAttention
from ctorch.nn.modules._printing import changed_settings, listed, settings
from ctorch.nn.modules._weights import unset
from ctorch.nn.modules.module import Module

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "MultiheadAttention",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SELU",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmax2d",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]


class _InPlace(Module):
    """An activation that can overwrite its input. `_settings` are its function's arguments."""

    _function: ClassVar[Callable[..., Tensor]]
    _settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        values = [getattr(self, name) for name in self._settings]
        return type(self)._function(input, *values, self.inplace)

    def extra_repr(self) -> str:
        return listed(settings(self, *self._settings), changed_settings(self, inplace=False))


class ReLU(_InPlace):
    """`max(input, 0)`. With `inplace`, the result overwrites the input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class ReLU6(_InPlace):
    """The input, held within [0, 6]."""

    _function = F.relu6


class SELU(_InPlace):
    """`ELU` with the constants that preserve a mean of 0 and a variance of 1."""

    _function = F.selu


class SiLU(_InPlace):
    """`input * sigmoid(input)`."""

    _function = F.silu


class Mish(_InPlace):
    """`input * tanh(softplus(input))`."""

    _function = F.mish


class Hardsigmoid(_InPlace):
    """A straight line from 0 at -3 to 1 at 3, and flat beyond."""

    _function = F.hardsigmoid

    def extra_repr(self) -> str:
        return ""


class Hardswish(_InPlace):
    """`input * hardsigmoid(input)`."""

    _function = F.hardswish

    def extra_repr(self) -> str:
        return ""


class _Exponential(_InPlace):
    _settings = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha


class ELU(_Exponential):
    """The input above zero, and `alpha * (exp(input) - 1)` below."""

    _function = F.elu


class CELU(_Exponential):
    """The input above zero, and `alpha * (exp(input / alpha) - 1)` below."""

    _function = F.celu


class LeakyReLU(_InPlace):
    """The input, times `negative_slope` where it is negative."""

    _function, _settings = F.leaky_relu, ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope


class Hardtanh(_InPlace):
    """The input, held within [min_val, max_val]."""

    _function, _settings = F.hardtanh, ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val


class Threshold(_InPlace):
    """The input where it is above `threshold`, and `value` elsewhere."""

    _function, _settings = F.threshold, ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value


class RReLU(_InPlace):
    """`LeakyReLU` with slopes drawn from [lower, upper] in training, and otherwise their mean."""

    _settings = ("lower", "upper")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class PReLU(Module):
    """`LeakyReLU` with learned slopes: one for all, or one per channel.

    `num_parameters` is 1, or the size of the input's dimension 1. Every slope starts at `init`.
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = unset((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        initial.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return settings(self, "num_parameters")


class GELU(Module):
    """The input times the normal distribution's cumulative; `approximate` may be "tanh"."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, approximate=self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(Module):
    """`log(1 + exp(beta * input)) / beta`: a smooth `ReLU`.

    Where `beta * input` is over `threshold`, it returns the input itself.
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return settings(self, "beta", "threshold")


class Sigmoid(Module):
    """`1 / (1 + exp(-input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid()


class LogSigmoid(Module):
    """`log(sigmoid(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Softsign(Module):
    """`input / (1 + |input|)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return input.tanh()


class Tanhshrink(Module):
    """`input - tanh(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class _Shrink(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.lambd)

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink):
    """The input, but 0 where it is within `lambd` of that."""

    _function = F.hardshrink


class Softshrink(_Shrink):
    """The input, moved towards 0 by up to `lambd`."""

    _function = F.softshrink


class Softmax2d(Module):
    """`Softmax` over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected an image or a batch, got {list(input.shape)}")
        return F.softmax(input, -3)


class _AlongDim(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.dim)

    def extra_repr(self) -> str:
        return settings(self, "dim")


class Softmax(_AlongDim):
    """`exp(input)`, scaled to sum to 1 along `dim`. See `functional.softmax` for `dim=None`."""

    _function = F.softmax


class Softmin(_AlongDim):
    """The `Softmax` of the negated input, along `dim`."""

    _function = F.softmin


class LogSoftmax(_AlongDim):
    """The logarithm of `Softmax` along `dim`, without its underflow."""

    _function = F.log_softmax


class GLU(_AlongDim):
    """The first half of `dim`, times the sigmoid of the second."""

    _function = F.glu

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)
