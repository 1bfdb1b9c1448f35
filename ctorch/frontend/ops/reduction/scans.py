"""Running totals along one dimension, and the product, whose gradient is made of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import ALL_DTYPES, Spec, bool_, dtype, int64
from ctorch.dispatch.dtypes import INEXACT_DTYPES
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.rules import holomorphic
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.promotion import to_long
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.size import dim_or_axis, taking_axis, wrap_dim
from ctorch.frontend.ops.pointwise.comparison import maximum, where
from ctorch.frontend.ops.pointwise.elementary import logaddexp
from ctorch.frontend.ops.reduction.reductions import (
    in_dtype,
    positions_along,
    reduced_shape,
    reduction_arguments,
    reduction_rule,
    reversed_order,
)
from ctorch.frontend.ops.reduction.sorting import ValuesAndIndices
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.ops.shape.views import replaced, slice_along

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _scan(combine: Callable[[Tensor, Tensor], Tensor], input: Tensor, dim: int) -> Tensor:
    """Each round joins every entry with the one `reach` before it, and doubles the reach."""
    result, reach = cat([input], dim), 1
    while reach < input.shape[dim]:
        done, later = result.tensor_split([reach], dim)
        result = cat([done, combine(slice_along(result, dim, slice(-reach)), later)], dim)
        reach *= 2
    return result


def _delayed(input: Tensor, dim: int, steps: int, fill: float) -> Tensor:
    """`input` moved on by `steps` entries, with `fill` in the gap."""
    kept = max(input.shape[dim] - steps, 0)
    gap = input._full_like(replaced(input.shape, dim, input.shape[dim] - kept), fill)
    return cat([gap, input.narrow(dim, 0, kept)], dim)


def _product_before(input: Tensor, dim: int) -> Tensor:
    return cumprod(_delayed(input, dim, 1, 1.0), dim)


def _decaying_sum(input: Tensor, factor: Tensor, dim: int) -> Tensor:
    total, reach = cat([input], dim), 1
    while reach < input.shape[dim]:
        total = total + factor * _delayed(total, dim, reach, 0.0)
        factor = factor * _delayed(factor, dim, reach, 0.0)
        reach *= 2
    return total.contiguous()


# result[i] = input[i] + factor[i] * result[i - 1], from zero. The two have one shape and dtype.
DECAYING_SUM = Operation(
    "decaying_sum(input, factor; dim)",
    lambda input, factor, dim: Spec.dense(input.shape, input.dtype),
    dtypes=INEXACT_DTYPES,
    decomposition=_decaying_sum,
    computes_in_float32=True,
)


def _cumprod_gradient(grad: Tensor, input: Tensor, dim: int) -> Tensor:
    """Solves total[i] = grad[i] + input[i + 1] * total[i + 1].

    Dividing the result by the input would be shorter, but wrong wherever that is zero.
    """
    total = call(DECAYING_SUM, grad.flip(dim), _delayed(input.flip(dim), dim, 1, 0.0), dim)
    return _product_before(input, dim) * total.flip(dim)


def _running(name: str, gradient: Any, combine: Callable[[Tensor, Tensor], Tensor]) -> Operation:
    return Operation(
        f"{name}(input; dim)",
        lambda input, dim: Spec.dense(input.shape, input.dtype),
        dtypes=(int64, *INEXACT_DTYPES),
        gradient=(gradient,),
        decomposition=lambda input, dim: _scan(combine, input, dim),
        promotion=to_long,
        computes_in_float32=True,
    )


CUMSUM = _running(
    "cumsum", lambda grad, dim: cumsum(grad.flip(dim), dim).flip(dim), lambda a, b: a + b
)
CUMPROD = _running("cumprod", holomorphic(_cumprod_gradient), lambda a, b: a * b)


def _run_along(
    op: Operation, input: Tensor, dim: int | None, element: dtype | None, axis: int | None
) -> Tensor:
    given = dim_or_axis(op.name, dim, axis)
    if given is None:
        raise TypeError(f"{op.name}: give the dimension to run along, as in {op.name}(dim=0)")
    dim = wrap_dim(op.name, given, input.ndim)
    if not input.ndim:
        return as_base(_run_along(op, input.view(1), 0, element, None).view(()))
    return in_dtype(op, input, element, dim)


@autocasting(accelerators=Precision.FULL)
def cumsum(
    input: Tensor, dim: int | None = None, *, dtype: dtype | None = None, axis: int | None = None
) -> Tensor:
    """The running sum along `dim`. Integers and booleans add up as int64.

    `dim` must be given, under that name or as `axis`. With `dtype`, the input is cast first.
    """
    return _run_along(CUMSUM, input, dim, dtype, axis)


@autocasting(accelerators=Precision.FULL)
def cumprod(
    input: Tensor, dim: int | None = None, *, dtype: dtype | None = None, axis: int | None = None
) -> Tensor:
    """The running product along `dim`. Integers and booleans multiply as int64.

    The arguments are those of `cumsum`.
    """
    return _run_along(CUMPROD, input, dim, dtype, axis)


@taking_axis
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input), dim))`, without its overflow."""
    dim = wrap_dim("logcumsumexp", dim, input.ndim)
    return _scan(logaddexp, input, dim) if input.ndim else input.clone()


def _last_maximum_so_far(input: Tensor, dim: int) -> Tensor:
    is_record = (input == _scan(maximum, input, dim)) | input.isnan()
    return _scan(maximum, where(is_record, positions_along(input, dim), 0), dim).contiguous()


RUNNING_ARGMAX = Operation(
    "running_argmax(input; dim)",
    lambda input, dim: Spec.dense(input.shape, int64),
    dtypes=ALL_DTYPES,
    gradient=(),
    decomposition=_last_maximum_so_far,
)


def _running_extreme(caller: str, input: Tensor, ranked: Tensor, dim: int) -> ValuesAndIndices:
    dim = wrap_dim(caller, dim, input.ndim)
    if not input.ndim:
        return ValuesAndIndices(input.clone(), input.new_zeros((), dtype=int64))
    indices = call(RUNNING_ARGMAX, ranked, dim)
    return ValuesAndIndices(input.gather(dim, indices), indices)


@taking_axis
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The running maximum along `dim`, and where it was last reached."""
    return _running_extreme("cummax", input, input.detach(), dim)


@taking_axis
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The running minimum along `dim`, and where it was last reached."""
    return _running_extreme("cummin", input, reversed_order(input.detach()), dim)


@taking_axis
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each entry of `dim` less the one before, `n` times over. Each time shortens `dim` by one.

    The tensors `prepend` and `append` are first joined on along `dim`, before and after `input`.
    """
    if not input.ndim or n < 0:
        raise RuntimeError(f"diff: needs a dimension and n >= 0, got {list(input.shape)} and {n}")
    dim = wrap_dim("diff", dim, input.ndim)
    if not n:
        return input.clone()
    if prepend is not None or append is not None:
        input = cat([each for each in (prepend, input, append) if each is not None], dim)
    for _ in range(n):
        later, earlier = (slice_along(input, dim, part) for part in (slice(1, None), slice(-1)))
        input = later != earlier if input.dtype is bool_ else later - earlier
    return input


def _last_of_running_product(input: Tensor, dim: int) -> Tensor:
    start = input._full_like(replaced(input.shape, dim, 1), 1)
    return cumprod(cat([start, input], dim), dim).select(dim, -1).clone()


def _prod_gradient(grad: Tensor, input: Tensor, dim: int) -> Tensor:
    after = _product_before(input.flip(dim), dim).flip(dim)
    return grad.unsqueeze(dim) * _product_before(input, dim) * after


PROD = Operation(
    "prod(input; dim)",
    lambda input, dim: reduction_rule(input, (dim,), False),
    dtypes=(int64, *INEXACT_DTYPES),
    gradient=(holomorphic(_prod_gradient),),
    decomposition=_last_of_running_product,
    promotion=to_long,
    computes_in_float32=True,
)


@autocasting(Precision.FULL, Precision.FULL)
def prod(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
    **aliases: Any,
) -> Tensor:
    """The product along `dim`, by default of everything. Integers multiply as int64.

    `dim` is a single dimension. `keepdim` and `dtype` are as for `sum`.
    """
    dims, keepdim = reduction_arguments("prod", input, dim, keepdim, aliases)
    if len(dims) == 1:
        result = in_dtype(PROD, input, dtype, dims[0])
    elif len(dims) == input.ndim:
        result = in_dtype(PROD, input.flatten(), dtype, 0)
    else:
        raise TypeError(f"prod: dim must be one integer or None, got {dim}")
    return as_base(result.view(reduced_shape(input.shape, dims, True))) if keepdim else result
