"""Reading and writing along one dimension at given positions, and through masks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from ctorch.dispatch import Shape, Spec, bool_, int32, int64
from ctorch.dispatch.spec import broadcast_shapes
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.partial import AnyGradient, scattered
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.mutation import in_place
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.handles import Number
from ctorch.frontend.core.memory_formats import contiguous_format, in_layout_of
from ctorch.frontend.core.size import taking_axis, wrap_dim
from ctorch.frontend.core.wrappers import handler_of, lifted_for
from ctorch.frontend.ops.creation import arange, fill_value
from ctorch.frontend.ops.indexing import indexed
from ctorch.frontend.ops.indexing.indexed import INDEX, unravelled
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import Operand, passed_on
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# An index is for few of a tensor's elements if the tensor has this many times as many.
_FEW_OF_ALL = 16


def _canonical(caller: str, input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, int, Tensor]:
    """The arguments with an int64 index, and with rank-0 tensors as vectors."""
    if not isinstance(index, handles.Tensor):
        raise TypeError(f"{caller}: the index must be a tensor, got {type_name(index)}")
    if index.dtype is not int64:
        if index.dtype is not int32 and index.numel():
            raise RuntimeError(f"{caller}: the index is {index.dtype.name}; convert it with long()")
        index = index.to(int64)
    return _not_scalar(input), wrap_dim(caller, dim, input.ndim), _not_scalar(index)


def _not_scalar(input: Tensor) -> Tensor:
    return input if input._handle.shape else input.view(1)


@contextmanager
def _from_the_front(
    caller: str, index: Tensor, size: int, kind: type[Exception]
) -> Iterator[Tensor]:
    """`index` for ops that count negative ones from the end, which here must be an error."""
    try:
        yield where(index < 0, size, index)
    except IndexError:
        raise kind(
            f"{caller}: an index is out of bounds; each must be in [0, {size - 1}]"
        ) from None


def _coordinates(index: Tensor, dim: int) -> list[Tensor]:
    """Indices for every dimension: `index` for `dim`, and an element's own for the others."""
    ones = (1,) * index.ndim
    return [
        index
        if each == dim
        else arange(size, device=index.device).view(replaced(ones, each, size)).expand(index.shape)
        for each, size in enumerate(index.shape)
    ]


def _check_within(index: Shape, name: str, shape: Shape, dim: int | None) -> None:
    if len(index) != len(shape) or any(
        index[each] > shape[each] for each in range(len(shape)) if each != dim
    ):
        raise RuntimeError(
            f"an index of shape {list(index)} must have as many dimensions as the {name} of shape "
            f"{list(shape)}, and be no larger" + ("" if dim is None else f" outside dim {dim}")
        )


def _gather_rule(input: Spec, index: Spec, dim: int) -> Spec:
    _check_within(index.shape, "input", input.shape, dim)
    return Spec.dense(index.shape, input.dtype)


def _gather_by_indexing(input: Tensor, index: Tensor, dim: int) -> Tensor:
    with _from_the_front("gather", index, input.shape[dim], RuntimeError) as positions:
        return call(INDEX, input, _coordinates(positions, dim))


def _gather_gradient(grad: Tensor, input_shape: Shape, index: Tensor, dim: int) -> AnyGradient:
    return scattered(
        grad,
        input_shape,
        lambda total: _scatter_into(total, index, grad, dim, accumulate=True),
        lambda: call(SCATTER_ADD, grad._full_like((), 0.0).expand(input_shape), index, grad, dim),
    )


GATHER = Operation(
    "gather(input, index; dim)",
    _gather_rule,
    gradient=(_gather_gradient,),
    decomposition=_gather_by_indexing,
)


@taking_axis
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The elements at `index` along `dim`: for dim 1, `result[i, j] = input[i, index[i, j]]`.

    `index` holds integers, and gives the result its shape. It has as many dimensions as `input`,
    and is no longer than `input` in any but `dim`.
    """
    source, dim, positions = _canonical("gather", input, dim, index)
    if not positions.numel() and positions.ndim != source.ndim:  # nothing is read, so any will do
        return as_base(source.flatten()[:0].clone().view(index.shape))
    result = call(GATHER, source, positions, dim)
    return result if index.ndim else as_base(result.view(()))


@taking_axis
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather` at `indices`, such as those of `argsort`, where the other dimensions broadcast.

    Without `dim`, both tensors are flattened.
    """
    if dim is None:
        input, indices, dim = input.flatten(), indices.flatten(), 0
    if input.ndim != indices.ndim:
        raise RuntimeError(
            f"take_along_dim: shapes {list(input.shape)} and {list(indices.shape)} must have "
            "equally many dimensions"
        )
    size, dim = input.size(dim), dim % input.ndim
    common = broadcast_shapes(replaced(input.shape, dim, 1), replaced(indices.shape, dim, 1))
    positions = where(indices < 0, indices + size, indices).expand(replaced(common, dim, -1))
    if (shape := replaced(common, dim, size)) != input.shape:
        input = input.expand(shape)
    return gather(input, dim, positions)


def scatter_rule(input: Spec, index: Spec, src: Spec, dim: int, *_: object) -> Spec:
    check_same_dtype(input, src)
    _check_within(index.shape, "input", input.shape, dim)
    return Spec.dense(input.shape, input.dtype)


def _scatter_into(target: Tensor, index: Tensor, src: Tensor, dim: int, accumulate: bool) -> None:
    with _from_the_front("scatter", index, target.shape[dim], RuntimeError) as positions:
        indexed.put_("scatter", target, src, _coordinates(positions, dim), accumulate=accumulate)


def _scatter_by_putting(
    input: Tensor, index: Tensor, src: Tensor, dim: int, accumulate: bool = False
) -> Tensor:
    result = input.clone(memory_format=contiguous_format)
    _scatter_into(result, index, src, dim, accumulate)
    return result


def _source_gradient(grad: Tensor, index: Tensor, dim: int) -> Tensor:
    return call(GATHER, grad, index, dim)


# In both, `src` has the shape of `index`.
SCATTER = Operation(
    "scatter(input, index, src; dim)",
    scatter_rule,
    gradient=(
        lambda grad, index, dim: call(
            SCATTER, grad, index, grad._full_like((), 0.0).expand(index.shape), dim
        ),
        None,
        _source_gradient,
    ),
    decomposition=_scatter_by_putting,
)
SCATTER_ADD = Operation(
    "scatter_add(input, index, src; dim)",
    scatter_rule,
    gradient=(passed_on, None, _source_gradient),
    decomposition=partial(_scatter_by_putting, accumulate=True),
    computes_in_float32=True,
)


@contextmanager
def named(caller: str) -> Iterator[None]:
    """For the checks that shape rules share, whose messages leave the op's name to the caller."""
    try:
        yield
    except (RuntimeError, IndexError) as error:
        raise type(error)(f"{caller}: {error}") from None


def scattered_part(src: Tensor, index: Tensor) -> Tensor:
    """The corner of `src` that `index` has places for."""
    src = _not_scalar(src)
    _check_within(index.shape, "source", src.shape, None)
    return src if src.shape == index.shape else src[tuple(map(slice, index.shape))]


@autocasting(accelerators=Precision.WIDEST)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy of `input`, with each element of `src` added where `gather` would read it.

    For `dim` 1, `result[i, index[i, j]] += src[i, j]`, as often as an index repeats. The shapes are
    as for `Tensor.scatter_`.
    """
    return call_scatter(SCATTER_ADD, input, dim, index, src)


def is_for_few(index: Tensor, target: Tensor) -> bool:
    """Whether `index` names so few elements that a write should not pass over the others."""
    return _FEW_OF_ALL * index.numel() < target.numel()


_scatter_add_through_a_copy = in_place(scatter_add)


def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, written into the tensor itself."""
    # The op's kernel is the faster for each element, but it copies the whole tensor.
    if src.dtype is self.dtype and is_for_few(index, self):
        return scatter_(self, dim, index, src, reduce="add")
    return _scatter_add_through_a_copy(self, dim, index, src)


def call_scatter(
    op: Operation, input: Tensor, dim: int, index: Tensor, src: Tensor, *attributes: object
) -> Tensor:
    """Call an op that takes the arguments of `SCATTER_ADD`, and then `attributes`."""
    target, dim, index = _canonical(op.name, input, dim, index)
    if not index.numel():
        return input.clone()
    with named(op.name):
        src = scattered_part(src, index)
    result = call(op, target, index, src, dim, *attributes)
    return result if input.ndim else as_base(result.view(()))


def _as_scalar(caller: str, target: Tensor, value: Operand | None) -> Tensor:
    if isinstance(value, handles.Tensor) and not value.ndim:
        return value.to(target)
    return target._full_like((), fill_value(caller, value, target.dtype))


def scatter_(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Write `src`, or the one number `value`, where `gather(dim, index)` would read.

    For `dim` 1, `self[i, index[i, j]] = src[i, j]`. The three tensors have equally many dimensions.
    `index` is no longer than `src` in any, nor than this tensor in any but `dim`. With a `reduce`
    of "add" or "multiply", the values combine with those that are there.
    """
    if (src is None) == (value is None):
        raise TypeError("scatter: give either src or value")
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"scatter: reduce must be None, 'add' or 'multiply', got {reduce!r}")
    target, dim, index = _canonical("scatter", self, dim, index)
    if not index.numel():
        return self
    if not isinstance(src, handles.Tensor):
        src = _as_scalar("scatter", self, value if src is None else src).expand(index.shape)
    with named("scatter"):
        scatter_rule(handles.spec_of(target), handles.spec_of(index), handles.spec_of(src), dim)
        src = scattered_part(src, index)
    if reduce == "multiply":
        target.scatter_reduce_(dim, index, src, "prod")
    else:
        _scatter_into(target, index, src, dim, reduce == "add")
    return self


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """A copy of `input` with `src`, or the one number `value`, at `index` along `dim`.

    The arguments are those of `Tensor.scatter_`.
    """
    if isinstance(src, handles.Tensor) and value is None and reduce is None:
        return call_scatter(SCATTER, input, dim, index, src)
    return scatter_(_packed_copy(input, src, index), dim, index, src, value=value, reduce=reduce)


def _packed_copy(input: Tensor, *written: object) -> Tensor:
    return lifted_for(input.clone(memory_format=contiguous_format), *written)


def _index_select_rule(input: Spec, index: Spec, dim: int) -> Spec:
    if index.ndim != 1:
        raise IndexError(f"the index must be a vector, got shape {list(index.shape)}")
    return Spec.dense(replaced(input.shape, dim, index.shape[0]), input.dtype)


def _select_by_indexing(input: Tensor, index: Tensor, dim: int) -> Tensor:
    with _from_the_front("index_select", index, input.shape[dim], IndexError) as positions:
        return call(INDEX, input.movedim(dim, 0), [positions]).movedim(0, dim).contiguous()


def _index_select_gradient(
    grad: Tensor, input_shape: Shape, index: Tensor, dim: int
) -> AnyGradient:
    return scattered(grad, input_shape, lambda total: index_add_(total, dim, index, grad))


INDEX_SELECT = Operation(
    "index_select(input, index; dim)",
    _index_select_rule,
    gradient=(_index_select_gradient,),
    decomposition=_select_by_indexing,
)


@taking_axis
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """A copy of the entries of dimension `dim` that the vector `index` lists."""
    source, dim, index = _canonical("index_select", input, dim, index)
    result = call(INDEX_SELECT, source, index, dim)
    return result if input.ndim else as_base(result.view(()))


def _put_entries(
    caller: str, self: Tensor, dim: int, index: Tensor, source: Tensor, accumulate: bool
) -> Tensor:
    target, dim, index = _canonical(caller, self, dim, index)
    source = _not_scalar(source)
    with named(caller):
        expected = _index_select_rule(handles.spec_of(target), handles.spec_of(index), dim)
        check_same_dtype(expected, handles.spec_of(source))
        if source.shape != expected.shape:
            raise RuntimeError(
                f"the source has shape {list(source.shape)}, not {list(expected.shape)}"
            )
    with _from_the_front(caller, index, target.shape[dim], IndexError) as positions:
        if dim:
            target, source = target.movedim(dim, 0), source.movedim(dim, 0)
        indexed.put_(caller, target, source, [positions], accumulate=accumulate)
    return self


def index_add_(
    self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """Add `alpha * source` to the entries of `dim` that `index` lists, as often as it does.

    `index` is a vector, and `source` has this tensor's dtype and shape, but with one entry of `dim`
    for each index. For `dim` 0, `self[index[i]] += alpha * source[i]`. `alpha` is first
    converted to that dtype.
    """
    if type(alpha) is float and not source.dtype.is_differentiable:
        alpha = bool(alpha) if source.dtype is bool_ else int(alpha)
    scaled = source if alpha == 1 else (source * alpha).to(source.dtype)
    return _put_entries("index_add", self, dim, index, scaled, True)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """A copy of `input` with `alpha * source` added to the entries of `dim` that `index` lists.

    The arguments are those of `Tensor.index_add_`.
    """
    return index_add_(_packed_copy(input, source, index), dim, index, source, alpha=alpha)


def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Overwrite the entries of `dim` that `index` lists with those of `source`.

    For `dim` 0, `self[index[i]] = source[i]`. The shapes are as for `index_add_`.
    """
    return _put_entries("index_copy", self, dim, index, source, False)


@autocasting(host=Precision.WIDEST)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy of `input` with `source` in the entries of `dim` that `index` lists.

    The arguments are those of `Tensor.index_copy_`.
    """
    return index_copy_(_packed_copy(input, source, index), dim, index, source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` in the entries of `dim` that `index` lists."""
    source, dim, index = _canonical("index_fill", input, dim, index)
    if index.ndim != 1:
        raise RuntimeError(f"index_fill: the index must be a vector, got {list(index.shape)}")
    # Through a mask, so that an entry listed twice gives `value` its gradient only once.
    listed = index.new_zeros(source.shape[dim], dtype=bool_)
    listed[index] = True
    mask = listed.view(replaced((1,) * input.ndim, dim, -1)[: input.ndim])
    return in_layout_of(input.masked_fill(mask, value), input)


_index_fill_through_a_copy = in_place(index_fill)


def index_fill_(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill`, written into the tensor itself."""
    target, axis, entries = _canonical("index_fill_", self, dim, index)
    needs_mask = isinstance(value, handles.Tensor) and (value.ndim or is_differentiated(value))
    if needs_mask or entries.ndim != 1:
        return _index_fill_through_a_copy(self, dim, index, value)
    filler = _as_scalar("index_fill_", self, value)
    indexed.put_("index_fill_", target.movedim(axis, 0), filler, [entries], accumulate=False)
    return self


def _flat_places(input: Tensor, index: Tensor) -> tuple[Tensor, list[Tensor]]:
    """A view of `input`, and its indices for the positions `index` in the flattened elements."""
    if input.ndim < 2 or not input.numel() or (input.is_contiguous() and not handler_of(input)):
        return input.flatten(), [index]
    # Flattening would copy it all. An index that is out of range stays so in the first dimension.
    flat = where(index < 0, index + input.numel(), index)
    return input, list(unravelled(where(flat < 0, input.numel(), flat), input.shape))


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at `index` of the flattened input, in the shape of `index`."""
    if index.dtype is not int64:
        raise RuntimeError(f"take: the index is {index.dtype.name}; convert it with long()")
    return call(INDEX, *_flat_places(input, index))


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy of `input` with `source` at the positions `index` of its flattened elements.

    `index` is int64, and has as many elements as `source`. With `accumulate`, they are added.
    """
    return put_(_packed_copy(input, source, index), index, source, accumulate)


def put_(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put`, written into the tensor itself."""
    if index.dtype is not int64 or source.dtype is not self.dtype:
        raise RuntimeError(f"put: needs an int64 index, and a source of {self.dtype.name}")
    if index.numel() != source.numel():
        raise IndexError(f"put: got {index.numel()} indices for {source.numel()} elements")
    target, indices = _flat_places(self, index.flatten())
    indexed.put_("put", target, source.flatten(), indices, accumulate=bool(accumulate))
    return self


def _check_mask(caller: str, mask: Tensor) -> None:
    if mask.dtype is not bool_:
        raise RuntimeError(f"{caller}: the mask is {mask.dtype.name}; convert it with bool()")


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds. The two broadcast."""
    _check_mask("masked_select", mask)
    shape = broadcast_shapes(input.shape, mask.shape, (1,))
    return input.expand(shape)[mask.expand(shape)]


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the elements of `source`, in order, wherever `mask` holds."""
    _check_mask("masked_scatter", mask)
    with named("masked_scatter"):
        check_same_dtype(handles.spec_of(input), handles.spec_of(source))
    mask = mask.expand(broadcast_shapes(input.shape, mask.shape))
    # Counted from 1, so that elements before the first chosen one read a spare zero.
    counts = mask.flatten().cumsum(0).view(mask.shape)
    supply = source.new_zeros(source.numel() + 1)
    supply[1:] = source.flatten()
    try:
        return where(mask, take(supply, counts), input).contiguous()
    except IndexError:
        raise RuntimeError("masked_scatter: the mask chooses more than the source holds") from None
