"""Layers between an image and its windows as columns."""

from __future__ import annotations

from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules._printing import listed, settings
from ctorch.nn.modules.module import Module
from ctorch.nn.modules.utils import Ints

__all__ = ["Fold", "Unfold"]


class _Windowed(Module):
    def __init__(
        self, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "dilation", "padding", "stride")


class Unfold(_Windowed):
    """Each window of an image as a column: [batch, channels * window elements, windows].

    The arguments are those of `functional.unfold`.
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Windowed):
    """The transpose of `Unfold`: the columns added up in an image of `output_size`.

    The arguments are those of `functional.fold`.
    """

    def __init__(
        self,
        output_size: Ints,
        kernel_size: Ints,
        dilation: Ints = 1,
        padding: Ints = 0,
        stride: Ints = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.dilation, self.padding, self.stride)
        return F.fold(input, self.output_size, *window)

    def extra_repr(self) -> str:
        return listed(settings(self, "output_size"), super().extra_repr())
