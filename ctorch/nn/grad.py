"""The gradients of convolutions, for a hand-written `backward`.

Each takes the shape of the operand that it differentiates by, in that operand's place, and then the
gradient of the result. The other arguments are those of the convolution.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.reverse import vjp
from ctorch.nn import functional as F

__all__ = [
    "conv1d_input",
    "conv1d_weight",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_input",
    "conv3d_weight",
]

Sizes: TypeAlias = int | Sequence[int]


def _transposed(linear: Callable[[Tensor], Tensor], shape: Sequence[int], grad: Tensor) -> Tensor:
    result: Tensor = vjp(linear, grad.new_zeros(shape))[1](grad)[0]
    return result


def _gradients(convolve: Callable[..., Tensor]) -> tuple[Callable[..., Tensor], ...]:
    def by_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient for the convolution's input."""
        settings = None, stride, padding, dilation, groups
        return _transposed(lambda x: convolve(x, weight, *settings), input_size, grad_output)

    def by_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient for the convolution's filters."""
        settings = None, stride, padding, dilation, groups
        return _transposed(lambda w: convolve(input, w, *settings), weight_size, grad_output)

    return by_input, by_weight


conv1d_input, conv1d_weight = _gradients(F.conv1d)
conv2d_input, conv2d_weight = _gradients(F.conv2d)
conv3d_input, conv3d_weight = _gradients(F.conv3d)
