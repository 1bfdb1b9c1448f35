"""The five aliasing ops that every device has, and the functions that come down to them."""

from __future__ import annotations

import operator
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Shape, Spec
from ctorch.dispatch import dtype as DType
from ctorch.dispatch.spec import inverse_permutation, view_strides
from ctorch.frontend.autograd.history import View, as_base
from ctorch.frontend.calling.fastpaths import view as take_view
from ctorch.frontend.calling.schema import ViewOperation
from ctorch.frontend.core.size import (
    Dims,
    SizeArgument,
    as_ints,
    dim_or_axis,
    taking_axis,
    wrap_dim,
)
from ctorch.frontend.ops.shape.strided import view_as_dtype

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _permute_rule(input: Spec, dims: Shape) -> Spec:
    shape, strides = (tuple(each[dim] for dim in dims) for each in (input.shape, input.strides))
    return Spec(shape, input.dtype, strides)


def _unpermuted(value: Tensor, dims: Shape) -> Tensor:
    return take_view(PERMUTE, value, inverse_permutation(dims))


PERMUTE = ViewOperation(
    "permute(input; dims)",
    _permute_rule,
    backward=lambda grad, source_shape, dims: _unpermuted(grad, dims),
    locate=lambda gradient, dims: take_view(PERMUTE, gradient, dims),
)


def permute(input: Tensor, *order: SizeArgument, dims: SizeArgument | None = None) -> Tensor:
    """A view with the dimensions in the given order.

    Dimension `i` of the result is dimension `order[i]` of the input. Pass the order one by one, or
    as a sequence, which may be named `dims`.
    """
    ndim = len(input._handle.shape)
    given = as_ints("permute", order if dims is None else (*order, dims))
    wrapped = tuple([wrap_dim("permute", dim, ndim) for dim in given])
    if len(wrapped) != ndim or len(set(wrapped)) != ndim:
        raise RuntimeError(f"permute: {list(given)} must name each of the {ndim} dimensions once")
    return take_view(PERMUTE, input, wrapped)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with the dimensions `dim0` and `dim1` swapped."""
    ndim = len(input._handle.shape)
    first, second = wrap_dim("transpose", dim0, ndim), wrap_dim("transpose", dim1, ndim)
    dims = list(range(ndim))
    if ndim:
        dims[first], dims[second] = second, first
    return take_view(PERMUTE, input, tuple(dims))


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix, as a view. Vectors and scalars stay as they are."""
    if input.ndim > 2:
        raise RuntimeError(f"t: needs at most 2 dimensions, got {input.ndim}; use transpose()")
    return transpose(input, 0, -1)


def _part(signature: str, rule: Any) -> ViewOperation:
    """A view of some of the elements. Its gradient is written through the same view."""

    def fill(whole: Tensor, value: Tensor, attributes: tuple[int, ...]) -> Tensor:
        take_view(op, whole, *attributes).copy_(value)
        return whole

    op: ViewOperation = ViewOperation(
        signature,
        rule,
        backward=lambda grad, shape, *where: fill(grad._full_like(shape, 0.0), grad, where),
        locate=lambda gradient, *where: take_view(op, gradient, *where),
    )
    return op


def replaced(values: Shape, dim: int, *new: int) -> Shape:
    """`values` with entry `dim` replaced by any number of `new` ones."""
    return (*values[:dim], *new, *values[dim + 1 :])


def _slice_rule(input: Spec, dim: int, start: int, stop: int, step: int) -> Spec:
    shape = replaced(input.shape, dim, len(range(start, stop, step)))
    return Spec(shape, input.dtype, replaced(input.strides, dim, input.strides[dim] * step))


def _select_rule(input: Spec, dim: int, index: int) -> Spec:
    return Spec(replaced(input.shape, dim), input.dtype, replaced(input.strides, dim))


SLICE = _part("slice(input; dim, start, stop, step)", _slice_rule)
SELECT = _part("select(input; dim, index)", _select_rule)


def slice_along(input: Tensor, dim: int, part: slice) -> Tensor:
    """A view of `part` of the non-negative dimension `dim`."""
    start, stop, step = part.indices(input._handle.shape[dim])
    if step < 0:
        raise ValueError("index: a slice's step must be greater than zero; reverse with flip()")
    return take_view(SLICE, input, dim, start, stop if stop > start else start, step)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` entries of dimension `dim`, from `start`."""
    if not input.ndim:
        raise RuntimeError("narrow: a rank-0 tensor has no dimension to narrow")
    dim = wrap_dim("narrow", dim, input.ndim)
    start, length = as_ints("narrow", (start, length))
    size = input._handle.shape[dim]
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is outside dimension {dim}, of size {size}")
    start += size * (start < 0)
    if not 0 <= length <= size - start:
        raise RuntimeError(f"narrow: {length} entries from {start} do not fit in size {size}")
    return take_view(SLICE, input, dim, start, start + length, 1)


def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A copy of `length` entries of dimension `dim`, from `start`. Sparse tensors take it too."""
    return narrow(input, dim, start, length).clone().contiguous()


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of entry `index` of dimension `dim`, without that dimension."""
    shape = input._handle.shape
    if not shape:
        raise IndexError("select: a rank-0 tensor cannot be indexed; read it with item()")
    dim, index = wrap_dim("select", dim, len(shape)), operator.index(index)
    size = shape[dim]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dimension {dim} with size {size}")
    return take_view(SELECT, input, dim, index % size)


def one_of_several(piece: Tensor) -> Tensor:
    """Mark a view that `split` or the like returns: PyTorch refuses recorded writes to these."""
    step = piece._history
    if isinstance(step, View):  # a piece of a wrapper need not be a view
        step.refusal = step.refusal or "it is one of several views that a single op returned"
    return piece


@taking_axis
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each entry of dimension `dim`."""
    return tuple([one_of_several(select(input, dim, i)) for i in range(input.size(dim))])


def _expand_rule(input: Spec, shape: Shape) -> Spec:
    added = len(shape) - input.ndim
    kept = zip(input.shape, shape[added:], input.strides, strict=True)
    strides = (0,) * added + tuple(stride * (old == new) for old, new, stride in kept)
    return Spec(shape, input.dtype, strides)


EXPAND: ViewOperation = ViewOperation(
    "expand(input; shape)",
    _expand_rule,
    backward=lambda grad, source_shape, shape: grad,
    locate=None,
    locate_repeating=lambda gradient, shape: take_view(EXPAND, gradient, shape),
)


def expand(input: Tensor, *sizes: SizeArgument, size: SizeArgument | None = None) -> Tensor:
    """A view that repeats dimensions of size 1 and adds leading ones. -1 keeps a size.

    The sizes are those of the result. Repeated elements share their memory, so to write to them,
    use `repeat`, which copies.
    """
    shape = input._handle.shape
    wanted = as_ints("expand", sizes if size is None else (*sizes, size))
    added = len(wanted) - len(shape)
    padded = (1,) * added + shape
    if -1 in wanted and added >= 0:
        kept = zip(shape, wanted[added:], strict=True)
        wanted = wanted[:added] + tuple([old if new == -1 else new for old, new in kept])
    if added < 0 or not all(
        old == new or (old == 1 and new >= 0) for old, new in zip(padded, wanted, strict=True)
    ):
        raise RuntimeError(
            f"expand: shape {list(shape)} cannot be expanded to {list(wanted)}; only dimensions "
            "of size 1 can grow, and new ones go in front"
        )
    return take_view(VIEW if padded == wanted else EXPAND, input, wanted)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`input.expand(other.shape)`."""
    return expand(input, other._handle.shape)


def _view_rule(input: Spec, shape: Shape) -> Spec:
    strides = view_strides(input.shape, input.strides, shape)
    assert strides is not None
    return Spec(shape, input.dtype, strides)


def _view_if_possible(input: Tensor, shape: Shape) -> Tensor | None:
    return take_view(VIEW, input, shape) if _strides_allow(input, shape) else None


VIEW = ViewOperation(
    "view(input; shape)",
    _view_rule,
    backward=lambda grad, source_shape, shape: reshape(grad, source_shape),
    locate=_view_if_possible,
)


@lru_cache(maxsize=1024)
def _new_shape(caller: str, shape: Shape, wanted: Shape) -> Shape:
    count, known = prod(shape), prod(wanted)
    negative = [size for size in wanted if size < 0]
    if known == count and not negative:
        return wanted
    if negative == [-1] and known and count % known == 0:
        return replaced(wanted, wanted.index(-1), count // -known)
    raise RuntimeError(
        f"{caller}: shape {list(wanted)} is invalid for input of size {count} (shape "
        f"{list(shape)}); the sizes must multiply to that, with at most one -1 and none beside a 0"
    )


def _strides_allow(input: Tensor, shape: Shape) -> bool:
    return view_strides(input._handle.shape, input.stride(), shape) is not None


def view(
    input: Tensor, *sizes: Any, size: SizeArgument | None = None, dtype: DType | None = None
) -> Tensor:
    """The same memory in another shape, where one size may be -1, or as another dtype.

    Pass the `sizes` one by one or as a sequence. The one given as -1 is worked out from the others.
    If the strides do not allow the shape, this raises, where `reshape` would copy. `view(dtype)`
    reads the same bytes as `dtype`, and rescales the last size if the width differs.
    """
    if size is not None:
        sizes += (size,)
    if dtype is not None:
        sizes += (dtype,)
    for each in sizes:  # plain integers skip a call; see fastpaths.py
        if type(each) is not int:
            if type(each) is DType and len(sizes) == 1:
                return view_as_dtype(input, each)
            sizes = as_ints("view", sizes)
            break
    shape = _new_shape("view", input._handle.shape, sizes)
    if not (input._key.backend.is_contiguous(input._handle) or _strides_allow(input, shape)):
        raise RuntimeError(
            f"view: a tensor of shape {list(input.shape)} and strides {list(input.stride())} "
            f"cannot be seen as {list(shape)} without a copy. Use .reshape(...) instead"
        )
    return take_view(VIEW, input, shape)


def reshape(input: Tensor, *sizes: SizeArgument, shape: SizeArgument | None = None) -> Tensor:
    """The same elements in another shape, where one size may be -1. Copies only if it must.

    The size given as -1 is worked out from the others. Pass the sizes one by one or as a sequence.
    """
    wanted = as_ints("reshape", sizes if shape is None else (*sizes, shape))
    new = _new_shape("reshape", input._handle.shape, wanted)
    if input._key.backend.is_contiguous(input._handle) or _strides_allow(input, new):
        return take_view(VIEW, input, new)
    return as_base(take_view(VIEW, input.contiguous(), new))


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim` into one."""
    shape = input._handle.shape
    start, end = (
        wrap_dim("flatten", start_dim, len(shape)),
        wrap_dim("flatten", end_dim, len(shape)),
    )
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if start == end and shape:
        return input
    return reshape(input, (*shape[:start], prod(shape[start : end + 1]), *shape[end + 1 :]))


def squeeze(input: Tensor, dim: Dims = None, *more: int, axis: Dims = None) -> Tensor:
    """A view without the dimensions of size 1, or without those among `dim`.

    `dim` is one dimension or several, and `axis` is another name for it. A dimension of any other
    size stays.
    """
    shape, dim = input._handle.shape, dim_or_axis("squeeze", dim, axis)
    given = range(len(shape)) if dim is None else as_ints("squeeze", (dim, *more))
    dims = {wrap_dim("squeeze", each, len(shape)) for each in given}
    kept = tuple([size for i, size in enumerate(shape) if size != 1 or i not in dims])
    return take_view(VIEW, input, kept)


def unsqueeze(input: Tensor, dim: Any = None, *, axis: Any = None) -> Tensor:
    """A view with a dimension of size 1 inserted at `dim`.

    `dim` is its place in the result, so -1 puts it last. `axis` is another name for `dim`.
    """
    shape = input._handle.shape
    dim = wrap_dim("unsqueeze", dim_or_axis("unsqueeze", dim, axis), len(shape) + 1)
    return take_view(VIEW, input, (*shape[:dim], 1, *shape[dim:]))
