"""Filling a tensor with initial weights, outside the graph. Each function returns the tensor.

Those that draw take their random numbers from `generator`, or from the default one if it is None. A
weight is [outputs, inputs, ...]: its fan-in is the inputs times the size of the other dimensions,
and its fan-out the outputs times that. The names without an underscore are older spellings, which
warn.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from statistics import NormalDist
from typing import ParamSpec

import numpy as np

from ctorch.dispatch import float64
from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.random.generator import Generator
from ctorch.frontend.ops.random.sampling import rand, randn
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_data

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
    # The old spellings.
    "constant",
    "dirac",
    "eye",
    "kaiming_normal",
    "kaiming_uniform",
    "normal",
    "orthogonal",
    "sparse",
    "uniform",
    "xavier_normal",
    "xavier_uniform",
]

P = ParamSpec("P")

_GAINS = {
    **dict.fromkeys(["linear", "sigmoid"], 1),
    **{f"conv{kind}{rank}d": 1 for kind in ("", "_transpose") for rank in (1, 2, 3)},
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for `nonlinearity`.

    That is "linear", "sigmoid", "tanh", "relu", "leaky_relu", "selu", or the name of a convolution,
    such as "conv2d". `param` is the negative slope of "leaky_relu", by default 0.01, and the others
    do not use it.
    """
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: the slope must be a number, got {param!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"calculate_gain: {nonlinearity!r} is not one of leaky_relu, {', '.join(_GAINS)}"
        )
    return _GAINS[nonlinearity]


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: needs a matrix, got shape {list(tensor.shape)}")
    rows, columns = (arange(size, device=tensor.device) for size in tensor.shape)
    return tensor.copy_(rows.unsqueeze(1) == columns)


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that each of its `groups` passes its channels through."""
    if tensor.ndim not in (3, 4, 5) or len(tensor) % groups:
        raise ValueError(
            f"dirac_: needs 3 to 5 dimensions, the first divisible by groups={groups}, got shape "
            f"{list(tensor.shape)}"
        )
    outputs, inputs = (arange(size, device=tensor.device) for size in tensor.shape[:2])
    centre = [size // 2 for size in tensor.shape[2:]]
    tensor.zero_()[:, :, *centre] = outputs.unsqueeze(1) % (len(tensor) // groups) == inputs
    return tensor


@no_grad()
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draw a matrix normally with deviation `std`; zero the fraction `sparsity` of each column."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: needs a matrix, got shape {list(tensor.shape)}")
    ranks = rand(tensor.shape, generator=generator, device=tensor.device).argsort(0)
    is_dropped = ranks < math.ceil(sparsity * len(tensor))
    return normal_(tensor, 0.0, std, generator).masked_fill_(is_dropped, 0)


@no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly from [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw from the normal distribution with `mean` and the standard deviation `std`."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies in [a, b].

    `mean` and `std` describe it before the cut. `a` and `b` are values, not multiples of `std`.
    """
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, got [{a}, {b}] and std {std}")
    if not tensor._key.backend.holds_values:
        return tensor
    normal = NormalDist(mean, std)
    pending = tensor.new_ones(tensor.shape).bool()
    # Rejection sampling, from whichever proposal is accepted more often.
    while pending.any():
        if normal.cdf(b) - normal.cdf(a) > 0.3:
            values = tensor.new_empty(tensor.shape).double().normal_(mean, std, generator=generator)
            accepted = (a <= values) & (values <= b)
        else:
            values, accepted = _propose_uniformly(tensor, mean, std, a, b, generator)
        tensor.copy_(where(pending, values, tensor))
        pending = pending & ~accepted
    return tensor


def _propose_uniformly(
    like: Tensor, mean: float, std: float, a: float, b: float, generator: Generator | None
) -> tuple[Tensor, Tensor]:
    peak = min(max(mean, a), b)
    # Beyond this reach the density is under exp(-30) of the peak's.
    reach = math.sqrt((peak - mean) ** 2 + 60 * std**2)
    low, high = max(a, mean - reach), min(b, mean + reach)
    places, chances = rand(2, *like.shape, generator=generator, dtype=float64, device=like.device)
    values = low + places * (high - low)
    return values, 2 * std**2 * chances.log() <= (peak - mean) ** 2 - (values - mean) ** 2


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed an output, and the reverse. Custom layers call it by this name."""
    if tensor.ndim < 2:
        raise ValueError(
            f"init: fan-in and fan-out need at least 2 dimensions, got shape {list(tensor.shape)}; "
            "fill a bias with zeros_ or uniform_"
        )
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    """Return the fan that `mode` names. Libraries call it by this name."""
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"init: the mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return fans[mode.lower()]


def _kaiming_deviation(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode)
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))


def _uniform_with_deviation(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return _uniform_with_deviation(tensor, _xavier_deviation(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw normally, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_deviation(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw uniformly, with variance `calculate_gain(nonlinearity, a)**2 / fan`.

    `mode` chooses the fan: "fan_in" keeps the variance of the activations, and "fan_out" that of
    the gradients. `a` is the negative slope, which only "leaky_relu" uses.
    """
    std = _kaiming_deviation(tensor, a, mode, nonlinearity)
    return _uniform_with_deviation(tensor, std, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw normally, with variance `calculate_gain(nonlinearity, a)**2 / fan`.

    The arguments are those of `kaiming_uniform_`.
    """
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draw orthonormal rows or columns, times `gain`. Dimensions after the first count as one."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: needs 2 dimensions or more, got shape {list(tensor.shape)}")
    if not (tensor.numel() and tensor._key.backend.holds_values):
        return tensor
    rows, columns = len(tensor), tensor.numel() // len(tensor)
    tall = (max(rows, columns), min(rows, columns))
    noise = randn(tall, generator=generator, dtype=float64, device=tensor.device)
    # This runs once per weight, so the host factorises it and no device needs a kernel for it.
    basis, triangle = np.linalg.qr(noise.cpu().numpy())
    basis *= gain * np.sign(triangle.diagonal())  # without the signs, the draw is not uniform
    return tensor.copy_(from_data(basis.T if rows < columns else basis).reshape(tensor.shape))


def _old_spelling(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    name = function.__name__

    @functools.wraps(function)
    def warning(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        warnings.warn(f"init.{name[:-1]} is now init.{name}", FutureWarning, stacklevel=2)
        return function(*args, **kwargs)

    return warning


constant = _old_spelling(constant_)
dirac = _old_spelling(dirac_)
eye = _old_spelling(eye_)
kaiming_normal = _old_spelling(kaiming_normal_)
kaiming_uniform = _old_spelling(kaiming_uniform_)
normal = _old_spelling(normal_)
orthogonal = _old_spelling(orthogonal_)
sparse = _old_spelling(sparse_)
uniform = _old_spelling(uniform_)
xavier_normal = _old_spelling(xavier_normal_)
xavier_uniform = _old_spelling(xavier_uniform_)
