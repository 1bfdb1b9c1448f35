"""Draws from further distributions, as functions of uniform and normal ones.

Each takes a fixed number of draws, so none reads a value to decide when to stop.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

from ctorch.dispatch import OPS, Shape, Spec, bool_, dtype, float32, float64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.dispatch.spec import broadcast_shapes
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.limits import finfo
from ctorch.frontend.calling.mutation import write
from ctorch.frontend.calling.promotion import common_dtype
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.size import SizeArgument
from ctorch.frontend.ops.creation import Options, finished, placement
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.indexing.searching import searchsorted
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import Operand
from ctorch.frontend.ops.pointwise.gamma import quantile_slope
from ctorch.frontend.ops.random.generator import Generator
from ctorch.frontend.ops.random.sampling import rand, randn
from ctorch.frontend.ops.shape.reshaping import broadcast_tensors

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _widest_float(like: Tensor) -> dtype:
    return float64 if float64 in like._key.backend.dtypes else float32


def _uniform(
    like: Tensor,
    generator: Generator | None,
    element: dtype | None = None,
    shape: Shape | None = None,
) -> Tensor:
    size = like.shape if shape is None else shape
    return rand(size, generator=generator, dtype=element or _widest_float(like), device=like.device)


def _check_floats(caller: str, input: Tensor) -> None:
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"{caller}: needs floats, got {input.dtype.name}; use float()")


def _coin_flips(caller: str, like: Tensor, p: Operand, generator: Generator | None) -> Tensor:
    message = f"{caller}: a probability must be between 0 and 1"
    if isinstance(p, handles.Tensor):
        _check_floats(caller, p)
        require(((p >= 0) & (p <= 1)).all(), message)
    elif not 0 <= p <= 1:
        raise RuntimeError(f"{message}, got {p}")
    return _uniform(like, generator, float64 if like.dtype is float64 else float32) < p


def _with_zero_gradient(draws: Tensor, *parameters: Tensor) -> Tensor:
    """`draws` in the graph of the distribution's `parameters`, which get zeros, as in PyTorch."""
    for each in parameters:
        if each.requires_grad:
            draws = where(draws.new_ones((), dtype=bool_), draws, each.to(draws.dtype))
    return draws


def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """1 with the probability that each element gives, or with `p`, and otherwise 0.

    The result has the shape and dtype of `input`. `generator` is as for `rand`.
    """
    flips = _coin_flips("bernoulli", input, input if p is None else p, generator)
    return _with_zero_gradient(flips.to(input.dtype), input)


def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Set each element to 1 with probability `p`, and otherwise to 0.

    `p` is a number, or a tensor that broadcasts. `generator` is as for `rand`.
    """
    return write("bernoulli_", self, _coin_flips("bernoulli_", self, p, generator))


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: SizeArgument | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draws from normal distributions. `mean` and `std` broadcast; two numbers need a `size`.

    `std` is the standard deviation. The keywords are those of `rand`.
    """
    tensors = [each for each in (mean, std) if isinstance(each, handles.Tensor)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: give a tensor for mean or std, or two numbers and a size")
    if isinstance(std, handles.Tensor):
        require((std >= 0).all(), "normal: std cannot be negative")
    elif std < 0:
        raise RuntimeError(f"normal: std cannot be negative, got {std}")
    like = tensors[0] if tensors else None
    element, device = placement(
        "normal", options, common_dtype(*tensors) if tensors else None, like
    )
    shape = broadcast_shapes(*[each.shape for each in tensors]) if size is None else size
    values = randn(shape, generator=generator, dtype=element, device=device) * std + mean
    return finished(_with_zero_gradient(values.detach().to(element), *tensors), options)


def _exponential(like: Tensor, generator: Generator | None) -> Tensor:
    """Rate 1. Half a step keeps it above zero, where its logarithm is finite."""
    return 2.0**-54 - (-_uniform(like, generator)).log1p()


def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with draws from the exponential distribution of rate `lambd`.

    Their mean is `1 / lambd`. `generator` is as for `rand`.
    """
    _check_floats("exponential_", self)
    if not lambd > 0:
        raise RuntimeError(f"exponential_: the rate must be positive, got {lambd}")
    return write("exponential_", self, _exponential(self, generator) / lambd)


def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with the numbers of trials up to a first success of probability `p`.

    The success counts too, so they start at 1. `generator` is as for `rand`.
    """
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: p must be strictly between 0 and 1, got {p}")
    return write("geometric_", self, (_exponential(self, generator) / -math.log1p(-p)).ceil())


def log_normal_(
    self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill this tensor with numbers whose logarithm is normal with `mean` and `std`.

    `generator` is as for `rand`.
    """
    _check_floats("log_normal_", self)
    if not std > 0:
        raise RuntimeError(f"log_normal_: std must be positive, got {std}")
    return self.normal_(mean, std, generator=generator).exp_()


def cauchy_(
    self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill this tensor with draws from the Cauchy distribution about `median`.

    Half of them lie within `sigma` of it. `generator` is as for `rand`.
    """
    _check_floats("cauchy_", self)
    if not sigma > 0:
        raise RuntimeError(f"cauchy_: sigma must be positive, got {sigma}")
    return write(
        "cauchy_", self, median + sigma * (math.pi * (_uniform(self, generator) - 0.5)).tan()
    )


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Indices drawn in proportion to the weights in a vector, or in each row of a matrix.

    Each row gives `num_samples` indices, which can repeat only with `replacement`. The weights must
    not be negative, and need not sum to 1. `generator` is as for `rand`.
    """
    _check_floats("multinomial", input)
    if input.ndim not in (1, 2) or num_samples < 1:
        raise RuntimeError(
            f"multinomial: needs a vector or matrix and a positive num_samples, got shape "
            f"{list(input.shape)} and {num_samples}"
        )
    if not replacement and num_samples > input.shape[-1]:
        raise RuntimeError(
            f"multinomial: cannot draw {num_samples} of {input.shape[-1]} without replacement"
        )
    weights = input.detach().to(_widest_float(input))
    total = weights.sum(-1, True)
    require(
        (weights >= 0).all() & ((total > 0) & (total < math.inf)).all(),
        "multinomial: the weights must be finite, non-negative and not all zero in any row",
    )
    if not replacement and num_samples > 1:
        # A race of exponential clocks, each at its weight's rate.
        return (weights / _exponential(weights, generator)).topk(num_samples).indices
    running = weights.cumsum(-1)
    fractions = _uniform(input, generator, shape=(*input.shape[:-1], num_samples))
    targets = fractions * running[..., -1:]
    if num_samples == 1:  # one pass costs less than a bisection's many small ops
        return (running <= targets).sum(-1, True)
    return searchsorted(running, targets, right=True)


_SMALL_RATE = 10.0
_TERMS = 48  # beyond these, a small rate's tail is below 2**-53
_ATTEMPTS = 24  # each is accepted at least 3 times in 4


def _count_by_inversion(
    first: Tensor, ratio: Callable[[int], Tensor], generator: Generator | None
) -> Tensor:
    """A count that is 0 with probability `first`, and k `ratio(k)` times as often as k - 1."""
    uniform, count = _uniform(first, generator), first.new_zeros(first.shape)
    term = total = first
    for k in range(1, _TERMS):
        count = count + (uniform >= total)
        term = term * ratio(k)
        total = total + term
    return count


def _poisson_by_rejection(rate: Tensor, generator: Generator | None) -> Tensor:
    """Hörmann's transformed rejection (PTRS, 1993), for rates from 10."""
    b = 0.931 + 2.53 * rate.sqrt()
    a, scale, log_rate = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), rate.log()
    result = rate.round()
    for _ in range(_ATTEMPTS):
        u, v = _uniform(rate, generator) - 0.5, _uniform(rate, generator)
        margin = 0.5 - u.abs()
        k = ((2 * a / margin + b) * u + rate + 0.43).floor()
        envelope = (v * scale / (a / (margin * margin) + b)).log()
        accepted = (k >= 0) & (envelope <= k * log_rate - rate - (k + 1).lgamma())
        result = where(accepted, k, result)
    return result


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts drawn from Poisson distributions, with each element as a rate.

    They have the dtype of `input`, which holds floats. `generator` is as for `rand`.
    """
    _check_floats("poisson", input)
    rate = input.detach().to(_widest_float(input)).contiguous()
    require((rate >= 0).all(), "poisson: a rate cannot be negative or NaN")
    small = _count_by_inversion((-rate).exp(), lambda k: rate / k, generator)
    large = _poisson_by_rejection(rate.clamp(min=_SMALL_RATE), generator)
    return _with_zero_gradient(where(rate < _SMALL_RATE, small, large).to(input.dtype), input)


def _binomial_by_rejection(count: Tensor, p: Tensor, generator: Generator | None) -> Tensor:
    """Hörmann's transformed rejection (BTRS, 1993), for `p` up to one half and means from 10."""
    spread = (count * p * (1 - p)).sqrt()
    b = 1.15 + 2.53 * spread
    a, scale = 0.0248 * b + 0.01 * p - 0.0873, (2.83 + 5.1 / b) * spread

    def log_mass(k: Tensor) -> Tensor:
        return k * p.logit() - (k + 1).lgamma() - (count - k + 1).lgamma()

    result = ((count + 1) * p).floor()
    at_mode = log_mass(result)
    for _ in range(_ATTEMPTS):
        u, v = _uniform(p, generator) - 0.5, _uniform(p, generator)
        margin = 0.5 - u.abs()
        k = ((2 * a / margin + b) * u + count * p + 0.5).floor()
        envelope = (v * scale / (a / (margin * margin) + b)).log()
        result = where((k >= 0) & (k <= count) & (envelope <= log_mass(k) - at_mode), k, result)
    return result


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The numbers of successes in `count` trials, each of which succeeds with `prob`.

    Both are float tensors, and they broadcast. `generator` is as for `rand`.
    """
    _check_floats("binomial", count)
    wide = _widest_float(count)
    trials, p = broadcast_tensors(count.detach().to(wide), prob.detach().to(wide))
    require(
        ((trials >= 0) & (p >= 0) & (p <= 1)).all(),
        "binomial: a count cannot be negative, and a probability must be between 0 and 1",
    )
    rare = p.minimum(1 - p)
    none = (trials * (-rare).log1p()).exp()
    odds = rare / (1 - rare)
    few = _count_by_inversion(none, lambda k: (trials + 1 - k) * odds / k, generator)
    many = _binomial_by_rejection(trials, rare, generator)
    events = where(trials * rare < _SMALL_RATE, few.minimum(trials), many)
    return where(p > 0.5, trials - events, events).to(count.dtype)


_GAMMA_ATTEMPTS = 8  # each is accepted at least 19 times in 20


def _refuse_second_derivative(grad: Tensor) -> Tensor:
    raise NotImplementedError(
        "standard_gamma: a draw has no second derivative in its shape; detach() the first one"
    )


# `slope`, which depends on `shape` in a way that is not known.
_SLOPE = Operation(
    "gamma_slope(shape, slope)",
    lambda shape, slope: Spec.dense(slope.shape, slope.dtype),
    gradient=(_refuse_second_derivative, None),
    decomposition=lambda shape, slope: slope.clone(),
)
# Zeros, whose derivative in `shape` is `slope`.
_MOVE = Operation(
    "gamma_move(shape, slope)",
    lambda shape, slope: Spec.dense(slope.shape, slope.dtype),
    gradient=(lambda grad, shape, slope: grad * call(_SLOPE, shape, slope), None),
    decomposition=lambda shape, slope: slope.new_zeros(slope.shape),
)
# They only carry gradients, so there is nothing for a plugin's kernels to add.
del OPS[_SLOPE.name], OPS[_MOVE.name]


def log_gamma_draw(shape: Tensor, generator: Generator | None = None) -> Tensor:
    """The logarithms of gamma variables of rate 1, with the gradient of their quantiles.

    The method is Marsaglia and Tsang's (2000). The logarithm does not underflow for a tiny `shape`.
    """
    _check_floats("standard_gamma", shape)
    a = shape.detach().to(accumulation_dtype(shape.dtype))
    centre = a + 2 / 3  # draws for a + 1, which a power of a uniform number then brings down
    step, log_cube = (9 * centre).rsqrt(), a.new_zeros(a.shape)
    for _ in range(_GAMMA_ATTEMPTS):
        z = randn(a.shape, generator=generator, dtype=a.dtype, device=a.device)
        proposal = 3 * (step * z).log1p()
        bound = z * z / 2 + centre * (proposal - proposal.expm1())
        log_cube = where(_uniform(a, generator, a.dtype).log() < bound, proposal, log_cube)
    log_uniform = (-_uniform(a, generator, a.dtype)).log1p()
    drawn = centre.log() + log_cube + log_uniform / a
    if not is_differentiated(shape):
        return drawn
    # Below this the value underflows, and its slope is that of the series' first term.
    lowest = math.log(finfo(a.dtype).tiny) / 2
    value = drawn.clamp(min=lowest).exp()
    slope = where(drawn > lowest, quantile_slope(a, value) / value, ((a + 1).digamma() - drawn) / a)
    return drawn + call(_MOVE, shape.to(a.dtype), slope)
