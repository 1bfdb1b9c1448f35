"""Activation functions. With `inplace`, each overwrites its input."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import ParamSpec

from ctorch.dispatch import dtype
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.graph import next_order
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.calling.mutation import adopt, before_write
from ctorch.frontend.calling.promotion import to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.size import wrap_dim
from ctorch.frontend.ops.creation import empty_like, zeros_like
from ctorch.frontend.ops.pointwise import activations
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.tensor import Tensor

P = ParamSpec("P")

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _by_op(op: Operation, input: Tensor, inplace: bool, *attributes: float) -> Tensor:
    start = next_order()
    output = unary(op, before_write(input) if inplace else input, *map(float, attributes))
    return adopt(op.name, input, output, start) if inplace else output


def _selected(op: Operation, input: Tensor, inplace: bool, *attributes: float) -> Tensor:
    """`_by_op` for an op that only selects values, so that its decomposition suits integers too."""
    if input.is_floating_point():
        return _by_op(op, input, inplace, *attributes)
    assert op.decomposition is not None
    output = op.decomposition(input, *attributes)
    return adopt(op.name, input, output, next_order()) if inplace else output


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`. With `inplace`, the result overwrites `input`."""
    return input.relu_() if inplace else activations.relu(input)


def relu_(input: Tensor) -> Tensor:
    """`relu`, written into `input`."""
    return input.relu_()


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    if input.is_complex():
        return input.mul_(input.sigmoid()) if inplace else input * input.sigmoid()
    return _by_op(activations.SILU, input, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, times `negative_slope` where it is negative."""
    return _by_op(activations.LEAKY_RELU, input, inplace, negative_slope)


@autocasting(Precision.LOWER, Precision.LOWER)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` whose slopes are `weight`: one for all, or one per channel (dimension 1)."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: an input of shape {list(input.shape)} takes 1 or {channels} slopes, "
            f"got shape {list(weight.shape)}"
        )
    slopes = weight.view(-1, *[1] * (input.ndim - 2)) if input.ndim else weight.view(())
    return call(activations.PRELU, input, slopes.to(input.dtype))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` above zero, and `alpha * (exp(input) - 1)` below."""
    return _by_op(activations.ELU, input, inplace, alpha, 1, 1)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` above zero, and `alpha * (exp(input / alpha) - 1)` below."""
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0; that would be relu")
    return _by_op(activations.ELU, input, inplace, alpha, 1, 1 / alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu` with the constants that preserve a mean of 0 and a variance of 1."""
    return _by_op(activations.ELU, input, inplace, SELU_ALPHA, SELU_SCALE, 1)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`input`, held within [min_val, max_val]."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    bound = float if input.is_floating_point() else int
    return _selected(activations.HARDTANH, input, inplace, bound(min_val), bound(max_val))


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, held within [0, 6]."""
    return _selected(activations.HARDTANH, input, inplace, 0, 6)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A straight line from 0 at -3 to 1 at 3, and flat beyond."""
    return _by_op(activations.HARDSIGMOID, input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _by_op(activations.HARDSWISH, input, inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    return _selected(activations.THRESHOLD, input, inplace, threshold, value)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` once `beta * input` is over `threshold`."""
    return unary(activations.SOFTPLUS, input, float(beta), float(threshold))


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without overflow."""
    return unary(activations.LOG_SIGMOID, input.contiguous())


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _by_op(activations.MISH, input, inplace)


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + |input|)`."""
    if input.is_complex():
        return input / (1 + input.abs())
    return unary(activations.SOFTSIGN, input.to(to_float(input.dtype)))


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, but 0 where it is within `lambd` of that."""
    return _selected(activations.HARDSHRINK, input, False, lambd)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved towards 0 by up to `lambd`."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd cannot be negative, got {lambd}")
    return _selected(activations.SOFTSHRINK, input, False, lambd)


def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - input.tanh()


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn from [lower, upper] if `training`, and else their mean."""
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} is above the upper, {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = where(input > 0, 1.0, empty_like(input).uniform_(lower, upper))
    return input.mul_(slopes) if inplace else (input * slopes).contiguous()


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of the second."""
    if not input.ndim:
        raise RuntimeError("glu: a rank-0 tensor has no dimension to halve")
    return call(activations.GLU, input.to(to_float(input.dtype)), wrap_dim("glu", dim, input.ndim))


def _class_dim(caller: str, input: Tensor, dim: int | None, stacklevel: int) -> int:
    if dim is not None:
        return dim
    guess = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"{caller}: no dim was given, so it is dim={guess}", stacklevel=stacklevel)
    return guess


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None
) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`.

    Leaving out `dim` warns, and means 0 for an input of 0, 1 or 3 dimensions, and otherwise 1. With
    `dtype`, the input is converted to it first.
    """
    return input.softmax(_class_dim("softmax", input, dim, _stacklevel), dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None
) -> Tensor:
    """The `softmax` of `-input`. The arguments are those of `softmax`."""
    return (-input).softmax(_class_dim("softmin", input, dim, _stacklevel), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None
) -> Tensor:
    """The logarithm of `softmax`, without its underflow. The arguments are those of `softmax`."""
    return input.log_softmax(_class_dim("log_softmax", input, dim, _stacklevel), dtype)


def gumbel_softmax(
    logits: Tensor, tau: float | Tensor = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A draw from `softmax(logits, dim)`, softened by the temperature `tau`.

    If `hard`, the result is one-hot but keeps the soft one's gradient. `eps` is outdated: it has no
    effect, and changing it warns.
    """
    if eps != 1e-10:
        warnings.warn("gumbel_softmax: eps is outdated and has no effect", stacklevel=2)
    wide = logits.to(accumulation_dtype(logits.dtype))
    soft = ((wide - empty_like(wide).exponential_().log()) / tau).softmax(dim)
    if hard:
        chosen = zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0)
        soft = chosen + (soft - soft.detach())
    return soft.to(logits.dtype)


def _overwriting(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    @functools.wraps(function)
    def in_place(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        if not kwargs.setdefault("inplace", True):
            raise TypeError(f"{in_place.__name__}: always overwrites; call {function.__name__}")
        return function(*args, **kwargs)

    in_place.__name__ = in_place.__qualname__ = f"{function.__name__}_"
    in_place.__doc__ = f"`{function.__name__}`, written into `input`."
    return in_place


celu_ = _overwriting(celu)
elu_ = _overwriting(elu)
hardtanh_ = _overwriting(hardtanh)
leaky_relu_ = _overwriting(leaky_relu)
rrelu_ = _overwriting(rrelu)
selu_ = _overwriting(selu)
threshold_ = _overwriting(threshold)
