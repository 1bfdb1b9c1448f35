"""Reductions over some dimensions or all."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import ALL_DTYPES, Shape, Spec, bool_, dtype, int64, uint8
from ctorch.dispatch.dtypes import INEXACT_DTYPES, accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.calling.mutation import check_fits
from ctorch.frontend.calling.promotion import to_long
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.size import Dims, SizeArgument, all_dims, as_ints, dim_or_axis, wrap_dims
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.pointwise.comparison import where

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def reduced_shape(shape: Shape, dims: Shape, keepdim: bool) -> Shape:
    return tuple([1 if i in dims else n for i, n in enumerate(shape) if keepdim or i not in dims])


def reduction_rule(input: Spec, dims: Shape, keepdim: bool) -> Spec:
    return Spec.dense(reduced_shape(input.shape, dims, keepdim), input.dtype)


def real_reduction_rule(input: Spec, dims: Shape, keepdim: bool) -> Spec:
    """The rule of a reduction whose result is real for complex elements too."""
    return Spec.dense(reduced_shape(input.shape, dims, keepdim), input.dtype.to_real())


def reduction_arguments(
    caller: str, input: Tensor, dim: Dims, keepdim: bool, aliases: dict[str, Any]
) -> tuple[Shape, bool]:
    """The attributes `dims, keepdim`. As in PyTorch, NumPy's `axis` and `keepdims` work too."""
    if aliases:
        dim = dim_or_axis(caller, dim, aliases.pop("axis", None))
        keepdim = aliases.pop("keepdims", keepdim)
        if aliases:
            raise TypeError(f"{caller}() got an unexpected keyword argument {min(aliases)!r}")
    if not isinstance(input, handles.Tensor):
        raise TypeError(f"{caller}: expected a tensor, got {type(input).__name__}; use tensor()")
    return wrap_dims(caller, dim, len(input._handle.shape)), bool(keepdim)


def unreduced(reduced: Tensor, input_shape: Shape, dims: Shape, keepdim: bool) -> Tensor:
    """A reduction's result or gradient, in a shape that broadcasts against the input."""
    if keepdim or len(dims) == len(input_shape):
        return reduced
    return reduced.reshape(reduced_shape(input_shape, dims, True))


def _sum_gradient(grad: Tensor, input_shape: Shape, dims: Shape, keepdim: bool) -> Tensor:
    return unreduced(grad, input_shape, dims, keepdim).expand(input_shape)


SUM = Operation(
    "sum(input; dims, keepdim)",
    reduction_rule,
    dtypes=(int64, *INEXACT_DTYPES),
    gradient=(_sum_gradient,),
    promotion=to_long,
)


def in_dtype(op: Operation, input: Tensor, element: dtype | None, *attributes: Any) -> Tensor:
    """Run an op that accumulates integers as int64, with the dtype that the caller asked for."""
    if element is None:
        return unary(op, input, *attributes)
    return unary(op, input.to(element), *attributes).to(element)


def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
    **aliases: Any,
) -> Tensor:
    """The sum over `dim`, by default of everything. Integers and booleans add up as int64.

    `dim` is one dimension or several, and a negative one counts from the end. They vanish from the
    result, or with `keepdim` stay with size 1. With `dtype`, the input is cast first. NumPy's names
    `axis` and `keepdims` work too.
    """
    if dim is None and not (keepdim or dtype or aliases) and isinstance(input, handles.Tensor):
        return unary(SUM, input, all_dims(len(input._handle.shape)), False)  # see fastpaths.py
    dims, keepdim = reduction_arguments("sum", input, dim, keepdim, aliases)
    return (
        unary(SUM, input, dims, keepdim)
        if dtype is None
        else in_dtype(SUM, input, dtype, dims, keepdim)
    )


def sum_to_size(self: Tensor, *size: SizeArgument) -> Tensor:
    """Sum over the dimensions that broadcasting from `size` to this shape would repeat."""
    own, shape = self._handle.shape, as_ints("sum_to_size", size)
    if own == shape:
        return self
    check_fits(shape, own)
    added = len(own) - len(shape)
    repeated = [dim for dim, n in enumerate(shape, added) if n != own[dim]]
    total = unary(SUM, self, (*range(added), *repeated), False)
    return as_base(total.view(shape)) if repeated else total


def count_over(shape: Shape, dims: Shape) -> int:
    return prod([shape[dim] for dim in dims])


def _mean_gradient(grad: Tensor, input_shape: Shape, dims: Shape, keepdim: bool) -> Tensor:
    return _sum_gradient(grad / count_over(input_shape, dims), input_shape, dims, keepdim)


MEAN = Operation(
    "mean(input; dims, keepdim)",
    reduction_rule,
    dtypes=INEXACT_DTYPES,
    gradient=(_mean_gradient,),
    decomposition=lambda x, dims, keepdim: unary(SUM, x, dims, keepdim) / count_over(x.shape, dims),
    computes_in_float32=True,
)


def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
    **aliases: Any,
) -> Tensor:
    """The mean over `dim`, by default of everything.

    `dim`, `keepdim` and `dtype` are as for `sum`. Integers need a floating `dtype`.
    """
    dims, keepdim = reduction_arguments("mean", input, dim, keepdim, aliases)
    input = input if dtype is None else input.to(dtype)
    if not input.dtype.is_differentiable:
        raise RuntimeError(f"mean: needs floats, got {input.dtype.name}; convert with float()")
    return unary(MEAN, input, dims, keepdim)


def _extreme_rule(input: Spec, dims: Shape, keepdim: bool) -> Spec:
    if builtins.any(input.shape[dim] == 0 for dim in dims):
        raise IndexError(f"cannot choose among no elements: shape {list(input.shape)}, dims {dims}")
    return reduction_rule(input, dims, keepdim)


def _extreme_gradient(
    grad: Tensor, input: Tensor, result: Tensor, dims: Shape, keepdim: bool
) -> Tensor:
    """Tied elements share the gradient."""
    wide = accumulation_dtype(grad.dtype)  # a half type could not count them
    chosen = (input == unreduced(result, input.shape, dims, keepdim)).to(wide)
    share = unreduced(grad, input.shape, dims, keepdim) / unary(SUM, chosen, dims, True)
    return (share * chosen).to(grad.dtype)


def reversed_order(input: Tensor) -> Tensor:
    """Values that sort the other way. Unlike `-`, this holds at the ends of an integer range."""
    return -input if input.dtype.is_differentiable else ~input


AMAX = Operation(
    "amax(input; dims, keepdim)", _extreme_rule, dtypes=ALL_DTYPES, gradient=(_extreme_gradient,)
)
AMIN = Operation(
    "amin(input; dims, keepdim)",
    _extreme_rule,
    dtypes=ALL_DTYPES,
    gradient=(_extreme_gradient,),
    decomposition=lambda x, *where: reversed_order(call(AMAX, reversed_order(x), *where)),
)


def _extreme(
    op: Operation, input: Tensor, dim: Dims, keepdim: bool, aliases: dict[str, Any]
) -> Tensor:
    dims, keepdim = reduction_arguments(op.name, input, dim, keepdim, aliases)
    if dim in (None, ()) and len(dims) == input.ndim and not input.numel():
        raise RuntimeError(f"{op.name}: an empty tensor has no extreme; name a non-empty dim")
    return call(op, input, dims, keepdim)


def amax(input: Tensor, dim: Dims = (), keepdim: bool = False, **aliases: Any) -> Tensor:
    """The largest value over `dim`, by default of everything.

    `dim` and `keepdim` are as for `sum`. Unlike `max`, it gives no indices.
    """
    return _extreme(AMAX, input, dim, keepdim, aliases)


def amin(input: Tensor, dim: Dims = (), keepdim: bool = False, **aliases: Any) -> Tensor:
    """The smallest value over `dim`, by default of everything. The arguments are `amax`'s."""
    return _extreme(AMIN, input, dim, keepdim, aliases)


def positions_along(input: Tensor, dim: int) -> Tensor:
    """Each element's index along `dim`, in a shape that broadcasts against `input`."""
    size = input.shape[dim]
    return arange(size, device=input.device).view(size, *[1] * (input.ndim - dim - 1))


def _first_maximum(input: Tensor, dim: int, keepdim: bool) -> Tensor:
    is_best = (input == amax(input, dim, True)) | input.isnan()
    positions = where(is_best, positions_along(input, dim), input.shape[dim])
    return amin(positions, dim, keepdim).contiguous()


ARGMAX = Operation(
    "argmax(input; dim, keepdim)",
    lambda input, dim, keepdim: _extreme_rule(input, (dim,), keepdim)._replace(dtype=int64),
    dtypes=ALL_DTYPES,
    gradient=(),
    decomposition=_first_maximum,
)


def _position_of(
    caller: str,
    ranked: Callable[[Tensor], Tensor],
    input: Tensor,
    dim: int | None,
    keepdim: bool,
    aliases: dict[str, Any],
) -> Tensor:
    dims, keepdim = reduction_arguments(caller, input, dim, keepdim, aliases)
    values = ranked(input.detach())
    if len(dims) == 1:
        return call(ARGMAX, values, dims[0], keepdim)
    if len(dims) != input.ndim:
        raise TypeError(f"{caller}: dim must be one integer or None, got {dim}")
    position = call(ARGMAX, values.reshape(input.numel()), 0, False)
    return as_base(position.view(reduced_shape(input.shape, dims, keepdim)))


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False, **aliases: Any) -> Tensor:
    """The index of the first largest value along `dim`, or in the flattened tensor.

    With `keepdim`, that dimension stays in the result, with size 1.
    """
    return _position_of("argmax", lambda values: values, input, dim, keepdim, aliases)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False, **aliases: Any) -> Tensor:
    """The index of the first smallest value along `dim`, or in the flattened tensor.

    With `keepdim`, that dimension stays in the result, with size 1.
    """
    return _position_of("argmin", reversed_order, input, dim, keepdim, aliases)


def _any(input: Tensor, dims: Shape, keepdim: bool) -> Tensor:
    # A sum, unlike `amax`, also has an answer for no elements.
    return unary(SUM, input, dims, keepdim) != 0


ANY = Operation(
    "any(input; dims, keepdim)", reduction_rule, dtypes=(bool_,), gradient=(), decomposition=_any
)


def _quantified(
    caller: str, input: Tensor, dim: Dims, keepdim: bool, aliases: dict[str, Any], *, negated: bool
) -> Tensor:
    dims, keepdim = reduction_arguments(caller, input, dim, keepdim, aliases)
    if dim in ((), []):  # for these two alone, no dimensions do not mean all of them
        dims = ()
    truths = input.to(bool_)
    verdict = ~call(ANY, ~truths, dims, keepdim) if negated else call(ANY, truths, dims, keepdim)
    return verdict.to(uint8) if input.dtype is uint8 else verdict  # uint8 was once the mask type


def any(input: Tensor, dim: Dims = None, keepdim: bool = False, **aliases: Any) -> Tensor:
    """Whether any element over `dim`, by default any at all, is non-zero.

    `dim` and `keepdim` are as for `sum`.
    """
    return _quantified("any", input, dim, keepdim, aliases, negated=False)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False, **aliases: Any) -> Tensor:
    """Whether every element over `dim`, by default every one, is non-zero.

    `dim` and `keepdim` are as for `sum`.
    """
    return _quantified("all", input, dim, keepdim, aliases, negated=True)
