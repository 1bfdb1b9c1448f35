"""Normalisation within each example, and of vectors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod

import numpy as np

from ctorch.dispatch import int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.dispatch.spec import broadcast_shapes
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.limits import finfo
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.memory_formats import in_layout_of, is_like_channels_last
from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.core.size import Dims, as_ints
from ctorch.frontend.ops.nn.batch_norm import batch_norm
from ctorch.frontend.ops.nn.group_norm import GROUP_NORM
from ctorch.frontend.ops.nn.layer_norm import LAYER_NORM
from ctorch.frontend.ops.nn.pooling import avg_pool2d
from ctorch.frontend.ops.pointwise.comparison import maximum
from ctorch.frontend.ops.shape.joining import pad_constant
from ctorch.frontend.tensor import Tensor


def _trailing_dims(
    caller: str, input: Tensor, normalized_shape: Sequence[int], *parameters: Tensor | None
) -> int:
    shape = as_ints(caller, (normalized_shape,))
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"{caller}: the input's shape {list(input.shape)} must end in normalized_shape, "
            f"{list(shape)}; move the features last"
        )
    _check_parameters(caller, shape, *parameters)
    return len(shape)


def _check_parameters(caller: str, shape: tuple[int, ...], *parameters: Tensor | None) -> None:
    for each in parameters:
        if each is not None and each._handle.shape != shape:
            raise RuntimeError(
                f"{caller}: this input needs parameters of shape {list(shape)}, "
                f"got {list(each.shape)}"
            )


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last dimensions mean 0 and variance 1, then scale by `weight` and add `bias`.

    `normalized_shape` gives the sizes of those dimensions, and is the shape of `weight` and `bias`.
    `eps` is added to the variance.
    """
    count = _trailing_dims("layer_norm", input, normalized_shape, weight, bias)
    if count == 1:
        return call(LAYER_NORM, input, weight, bias, float(eps))[0]
    flat = [None if each is None else each.flatten(-count) for each in (input, weight, bias)]
    return as_base(call(LAYER_NORM, *flat, float(eps))[0].view(input.shape))


@autocasting(accelerators=Precision.FULL)
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Give the last dimensions a mean square of 1, then scale by `weight`.

    `normalized_shape` gives the sizes of those dimensions, and is the shape of `weight`. `eps` is
    added to the mean square. It defaults to the machine epsilon of the input's dtype, or of float32
    for a half type.
    """
    dims = tuple(range(-_trailing_dims("rms_norm", input, normalized_shape, weight), 0))
    wide = input.contiguous().to(accumulation_dtype(input.dtype))
    squares = (wide * wide).mean(dims, True)
    output = wide * (squares + (finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    return in_layout_of((output if weight is None else output * weight).to(input.dtype), input)


def _by_group(
    input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    wide = accumulation_dtype(input.dtype)
    operands = [None if each is None else each.to(wide) for each in (input, weight, bias)]
    output: Tensor = call(GROUP_NORM, *operands, operator.index(groups), float(eps))[0]
    return output.to(input.dtype)


@autocasting(accelerators=Precision.FULL)
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each group of channels of each example, then scale and shift each channel.

    `input` is [batch, channels, ...], and `num_groups` must divide the channels. The scale `weight`
    and the shift `bias` are [channels]. `eps` is added to the variance.
    """
    output = _by_group(input, num_groups, weight, bias, eps)
    return in_layout_of(output, input) if is_like_channels_last(input) else output.contiguous()


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each example; without `use_input_stats`, by the running values.

    `input` is [batch, channels, ...], and the other tensors are [channels]. `eps` is added to the
    variance, `weight` scales the result and `bias` shifts it. With `use_input_stats`,
    `running_mean` and `running_var`, if given, move in place toward the examples' average
    statistics by the share `momentum`.
    """
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    count = prod(input.shape[2:])
    if count == 1:
        raise ValueError(
            f"instance_norm: needs more than 1 value per channel, got shape {list(input.shape)}"
        )
    _check_parameters("instance_norm", input.shape[1:2], running_mean, running_var, weight, bias)
    output = _by_group(input, input.shape[1], weight, bias, eps).contiguous()
    if running_mean is None and running_var is None:
        return output
    with no_grad():
        rows = input.detach().flatten(2).to(accumulation_dtype(input.dtype))
        if running_mean is not None:
            running_mean.add_((rows.mean((0, 2)) - running_mean) * momentum)
        if running_var is not None:
            running_var.add_((rows.var(2).mean(0) - running_var) * momentum)
    return output


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """The vectors along `dim`, each over its `p`-norm, or over `eps` if that is larger."""
    return input / maximum(input.norm(p, dim, True), eps)


@autocasting(accelerators=Precision.FULL)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors of `x1` and `x2` along `dim`.

    The operands broadcast. A vector's length counts as at least `eps`.
    """
    if x1.is_complex() or x2.is_complex():
        raise RuntimeError("cosine_similarity: needs real tensors; for complex ones, use vdot()")
    shape = broadcast_shapes(x1.shape, x2.shape)
    first, second = (normalize(each.expand(shape), 2.0, dim, eps) for each in (x1, x2))
    return (first * second).sum(dim)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension, which `keepdim` keeps as size 1."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@autocasting(accelerators=Precision.FULL)
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm distance between each pair of rows, in the order of `triu_indices`."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(
            f"pdist: needs a matrix and p >= 0, got shape {list(input.shape)} and {p}"
        )
    firsts, seconds = input.new_tensor(np.stack(np.triu_indices(len(input), 1)), dtype=int64)
    return (input[firsts] - input[seconds]).norm(p, 1)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`input / (k + alpha * m) ** beta`, where m is the mean square of `size` nearby channels."""
    if input.ndim < 3:
        raise ValueError(
            f"local_response_norm: expected [batch, channels, ...], got shape {list(input.shape)}"
        )
    squares = input.square().flatten(2).unsqueeze(1)
    squares = pad_constant(squares, [(size // 2, (size - 1) // 2), (0, 0)], 0)
    means = in_layout_of(avg_pool2d(squares, (size, 1), 1).reshape(input.shape), input)
    return input / (k + alpha * means) ** beta
