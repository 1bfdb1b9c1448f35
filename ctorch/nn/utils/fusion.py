"""Folding a trained batch norm into the layer before it."""

from __future__ import annotations

import copy

from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Parameter
from ctorch.nn.utils.parametrize import AnyModule

__all__ = [
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "fuse_linear_bn_weights",
]


@no_grad()
def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """Return the weight and bias of one convolution that does the work of its batch norm too.

    `conv_w` and `conv_b` are the convolution's weight and bias, and `transpose` says that it is a
    transposed one. `bn_rm` and `bn_rv` are the running mean and variance, `bn_eps` is added to the
    variance, `bn_w` is the scale and `bn_b` the shift.
    """
    scale = (bn_rv + bn_eps).rsqrt()
    scale = scale if bn_w is None else scale * bn_w
    weight = conv_w * scale.view(-1, *[1] * (conv_w.ndim - (2 if transpose else 1)))
    bias = (-bn_rm if conv_b is None else conv_b - bn_rm) * scale
    bias = bias if bn_b is None else bias + bn_b
    return (
        Parameter(weight.to(conv_w.dtype), conv_w.requires_grad),
        Parameter(bias.to(conv_w.dtype), conv_b is not None and conv_b.requires_grad),
    )


def fuse_linear_bn_weights(
    linear_w: Tensor,
    linear_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
) -> tuple[Parameter, Parameter]:
    """`fuse_conv_bn_weights` for a linear layer's weight `linear_w` and bias `linear_b`."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_conv_bn_eval(conv: AnyModule, bn: Module, transpose: bool = False) -> AnyModule:
    """Return a copy of `conv` that computes `bn(conv(input))`. Both must be in evaluation mode.

    A transposed convolution needs `transpose=True`.
    """
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("fusion needs running statistics, and both layers in eval() mode")
    fused = copy.deepcopy(conv)
    fused.weight, fused.bias = fuse_conv_bn_weights(
        conv.weight,
        conv.bias,
        bn.running_mean,
        bn.running_var,
        bn.eps,
        bn.weight,
        bn.bias,
        transpose,
    )
    return fused


def fuse_linear_bn_eval(linear: AnyModule, bn: Module) -> AnyModule:
    """Return a copy of `linear` that computes `bn(linear(input))` in evaluation mode."""
    return fuse_conv_bn_eval(linear, bn)
