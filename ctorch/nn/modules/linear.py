"""Fully connected layers."""

from __future__ import annotations

from typing import Any, Self

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules._members import Shortcut
from ctorch.nn.modules._printing import settings
from ctorch.nn.modules._weights import draw_for_fan_in, unset
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Parameter

__all__ = ["Bilinear", "Identity", "Linear", "NonDynamicallyQuantizableLinear"]


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Module):
    """`input @ weight.T + bias`, over the last dimension.

    Args:
        in_features: The size of the input's last dimension.
        out_features: The size of the result's. `weight` is [out_features, in_features].
        bias: Whether to learn a bias.
        device: Where the parameters are made, as in every layer.
        dtype: The parameters' dtype, as in every layer.
    """

    weight = Shortcut()
    bias = Shortcut()

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = unset((out_features, in_features), device, dtype)
        self.register_parameter("bias", unset((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    @classmethod
    def from_tensors(cls, weight: Tensor, bias: Tensor | None = None) -> Self:
        """A layer over the memory of `weight`, [out, in], and `bias`. A Parameter is shared."""
        if weight.ndim != 2 or not (bias is None or bias.shape == weight.shape[:1]):
            raise ValueError(
                "Linear.from_tensors: expected a weight of [out, in] and a bias of [out], got "
                f"{list(weight.shape)} and {None if bias is None else list(bias.shape)}"
            )
        # Built on meta, so that it allocates nothing and leaves the random stream alone.
        layer = cls(weight.shape[1], weight.shape[0], bias is not None, device="meta")
        for name, tensor in (("weight", weight), ("bias", bias)):
            if tensor is not None:
                setattr(layer, name, tensor if isinstance(tensor, Parameter) else Parameter(tensor))
        return layer

    def reset_parameters(self) -> None:
        """Draw the initial weights again."""
        draw_for_fan_in(self.in_features, self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{settings(self, 'in_features', 'out_features')}, bias={self.bias is not None}"


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output k.

    The inputs are [..., in1_features] and [..., in2_features], and the result is
    [..., out_features]. `bias` says whether to learn one.
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = unset((out_features, in1_features, in2_features), device, dtype)
        self.register_parameter("bias", unset((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the initial weights again."""
        draw_for_fan_in(self.in1_features, self.weight, self.bias)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = settings(self, "in1_features", "in2_features", "out_features")
        return f"{sizes}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """The output projection of `MultiheadAttention`, which libraries tell apart by this class.

    The arguments are those of `Linear`.
    """
