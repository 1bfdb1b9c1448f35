"""Spread, and the reductions that are composed of others."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Shape, bool_, dtype
from ctorch.dispatch.dtypes import INEXACT_DTYPES, accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.promotion import to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.size import Dims, taking_axis
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.complex_parts import real_part, squared_magnitude
from ctorch.frontend.ops.reduction.reductions import (
    count_over,
    mean,
    real_reduction_rule,
    reduced_shape,
    reduction_arguments,
    sum,
    unreduced,
)

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _freedom(input: Tensor, dims: Shape, correction: float) -> float:
    return max(count_over(input.shape, dims) - correction, 0)


def _variance(input: Tensor, dims: Shape, keepdim: bool, correction: float) -> Tensor:
    centred = input - mean(input, dims, True)
    return sum(squared_magnitude(centred), dims, keepdim) / _freedom(input, dims, correction)


def _variance_gradient(
    grad: Tensor, input: Tensor, dims: Shape, keepdim: bool, correction: float
) -> Tensor:
    weight = unreduced(grad, input.shape, dims, keepdim) * 2 / _freedom(input, dims, correction)
    return weight * (input - mean(input, dims, True))


VAR = Operation(
    "var(input; dims, keepdim, correction)",
    lambda input, dims, keepdim, correction: real_reduction_rule(input, dims, keepdim),
    dtypes=INEXACT_DTYPES,
    gradient=(_variance_gradient,),
    decomposition=_variance,
    computes_in_float32=True,
)


def root_of(squares: Tensor) -> Tensor:
    """The square root of a sum of squares. At zero its slope counts as zero, not infinite."""
    return (where(squares == 0, 0.0, squares) if is_differentiated(squares) else squares).sqrt()


def _spread_attributes(
    caller: str,
    input: Tensor,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    rest: dict[str, Any],
) -> tuple[Shape, bool, float]:
    if isinstance(dim, bool):  # var(input, unbiased)
        dim, unbiased = None, dim
    correction = rest.pop("correction", None)
    if correction is None:
        correction = unbiased is None or unbiased
    elif unbiased is not None:
        raise TypeError(f"{caller}: give either unbiased or correction")
    if not input.dtype.is_differentiable:
        raise RuntimeError(f"{caller}: needs floats, got {input.dtype.name}; convert with float()")
    return *reduction_arguments(caller, input, dim, keepdim, rest), float(correction)


def _deviation(input: Tensor, attributes: tuple[Shape, bool, float]) -> Tensor:
    # The variance may overflow a half type where its root does not.
    wide = input.to(accumulation_dtype(input.dtype))
    return root_of(call(VAR, wide, *attributes)).to(input.dtype.to_real())


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    **keywords: Any,
) -> Tensor:
    """The variance over `dim`, by default of everything.

    It divides by the count less the keyword `correction`, which is 1 by default. `unbiased=False`
    is the older spelling of `correction=0`. `dim` and `keepdim` are as for `sum`.
    """
    return call(VAR, input, *_spread_attributes("var", input, dim, unbiased, keepdim, keywords))


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    **keywords: Any,
) -> Tensor:
    """The standard deviation: the square root of `var`, with the same arguments."""
    return _deviation(input, _spread_attributes("std", input, dim, unbiased, keepdim, keywords))


def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    **keywords: Any,
) -> tuple[Tensor, Tensor]:
    """The pair of the variance and the mean. The arguments are those of `var`."""
    attributes = _spread_attributes("var_mean", input, dim, unbiased, keepdim, keywords)
    return call(VAR, input, *attributes), mean(input, *attributes[:2])


def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    **keywords: Any,
) -> tuple[Tensor, Tensor]:
    """The pair of the standard deviation and the mean. The arguments are those of `var`."""
    attributes = _spread_attributes("std_mean", input, dim, unbiased, keepdim, keywords)
    return _deviation(input, attributes), mean(input, *attributes[:2])


@autocasting(accelerators=Precision.FULL)
def logsumexp(input: Tensor, dim: Dims = None, keepdim: bool = False, **aliases: Any) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without its overflow.

    `dim` and `keepdim` are as for `sum`.
    """
    dims, keepdim = reduction_arguments("logsumexp", input, dim, keepdim, aliases)
    element = to_float(input.dtype)
    wide = input.to(accumulation_dtype(element))
    if not wide.numel():
        return sum(wide, dims, keepdim).log().to(element)
    largest = real_part(wide.detach()).amax(dims, True)
    shift = where(largest.abs() == math.inf, 0.0, largest)
    total = sum((wide - shift).exp(), dims, keepdim)
    return (total.log() + shift.view(reduced_shape(input.shape, dims, keepdim))).to(element)


@taking_axis
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """The number of non-zero elements over `dim`, by default in all."""
    return sum(input != 0, dim)


@autocasting(accelerators=Precision.OWN)
def nansum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """`sum` with the same arguments, leaving out NaN."""
    return sum(where(input.isnan(), False, input), dim, keepdim, dtype=dtype)


def nanmean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """`mean` with the same arguments, leaving out NaN."""
    if not input.dtype.is_differentiable:
        raise NotImplementedError(f"nanmean: needs floats, got {input.dtype.name}; use float()")
    element = dtype or input.dtype
    total = nansum(input, dim, keepdim, dtype=accumulation_dtype(element))
    return (total / sum(~input.isnan(), dim, keepdim)).to(element)


# By `interpolation`, how a rank that is not whole is moved before the neighbours are blended.
_RANKS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda rank: rank,
    "lower": lambda rank: rank.detach().floor(),
    "higher": lambda rank: rank.detach().ceil(),
    "nearest": lambda rank: rank.detach().round(),
    "midpoint": lambda rank: (rank.detach().floor() + rank.detach().ceil()) / 2,
}


@taking_axis
@autocasting(host=Precision.FULL)
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value that a share `q` of the elements lies below; NaN if there is one among them.

    `q` is from 0 to 1, and a vector of shares adds a first dimension. The elements are those along
    `dim`, by default all, and `keepdim` is as for `sum`. Between two elements, `interpolation` is
    "linear", "lower", "higher", "nearest" or "midpoint".
    """
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@taking_axis
@autocasting(host=Precision.FULL)
def nanquantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` with the same arguments, leaving out NaN unless there is nothing else."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


def _quantile(
    caller: str,
    input: Tensor,
    q: float | Tensor,
    dim: int | None,
    keepdim: bool,
    interpolation: str,
) -> Tensor:
    dims, keepdim = reduction_arguments(caller, input, dim, keepdim, {})
    shares = q if isinstance(q, handles.Tensor) else input.new_full((), q)
    if interpolation not in _RANKS:
        raise RuntimeError(f"{caller}: interpolation must be one of {', '.join(_RANKS)}")
    if not (input.numel() and input.is_floating_point()) or shares.ndim > 1:
        raise RuntimeError(
            f"{caller}: needs some floats and a number or vector q, got {input.dtype.name} "
            f"{list(input.shape)} and q of shape {list(shares.shape)}"
        )
    require(((shares >= 0) & (shares <= 1)).all(), f"{caller}: q must be between 0 and 1")
    ordered = (input.movedim(dims[0], 0) if len(dims) == 1 else input.flatten()).sort(0).values
    # NaN comes last. Unless it is left out, every share then picks it.
    present = (~ordered.isnan()).sum(0, True)
    levels = shares.to(input.device, accumulation_dtype(input.dtype)).view(
        -1, *[1] * (ordered.ndim - 1)
    )
    rank = levels * (present - 1).clamp(min=0)
    if caller == "quantile":
        rank = where(present < len(ordered), len(ordered) - 1, rank)
    rank = _RANKS[interpolation](rank)
    result = ordered.gather(0, rank.floor().long())
    if interpolation in ("linear", "midpoint"):
        result = result.lerp(ordered.gather(0, rank.ceil().long()), rank.frac().to(input.dtype))
    return as_base(result.reshape(shares.shape + reduced_shape(input.shape, dims, keepdim)))


def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance of each pair of rows, whose columns are the observations.

    It divides by the number of observations less `correction`. The integers `fweights` count how
    often each observation was made, and `aweights` say how much it matters.
    """
    if input.ndim > 2 or input.dtype is bool_:
        raise RuntimeError(
            f"cov: needs a vector or matrix of numbers, got {input.dtype.name} {list(input.shape)}"
        )
    rows = input.to(to_float(input.dtype))[(None,) * (2 - input.ndim)]
    weights = rows.new_ones(rows.shape[1], dtype=accumulation_dtype(rows.dtype.to_real()))
    for name, given, floats in (("fweights", fweights, False), ("aweights", aweights, True)):
        if given is not None:
            if (
                given.ndim > 1
                or given.numel() != len(weights)
                or given.is_floating_point() != floats
            ):
                kind = "float" if floats else "integer"
                raise RuntimeError(f"cov: {name} must hold one {kind} for each observation")
            require((given >= 0).all(), f"cov: {name} cannot be negative")
            weights = weights * given
    total = weights.sum()
    freedom = total - correction * (1 if aweights is None else (weights * aweights).sum() / total)
    centred = rows - (rows * weights).sum(1, True) / total
    covariances = centred @ (centred * weights).mH / freedom.clamp(min=0)
    return as_base(covariances.to(rows.dtype).squeeze())


def corrcoef(input: Tensor) -> Tensor:
    """The correlation of each pair of rows, whose columns are the observations."""
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = real_part(covariances.diagonal()).sqrt()
    ratios = covariances / deviations.unsqueeze(1) / deviations
    return ratios if ratios.is_complex() else ratios.clamp(-1, 1)
