"""Reading and writing at integer indices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, Literal, overload

from ctorch.dispatch import Shape, Spec, bool_, int64
from ctorch.dispatch.dtypes import INTEGRAL
from ctorch.dispatch.spec import broadcast_shapes
from ctorch.frontend.autograd.graph import Saved
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.partial import AnyGradient, scattered
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.copy_slices import CopySlices
from ctorch.frontend.calling.mutation import check_fits, check_write, record_write, write
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.size import SizeArgument, as_ints
from ctorch.frontend.core.wrappers import innermost_handler
from ctorch.frontend.ops.pointwise.declaring import broadcast_rule
from ctorch.frontend.ops.reduction.sorting import ARGSORT
from ctorch.frontend.ops.shape.joining import stack

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


# In all of these, `indices` are int64 tensors of one shape for the leading dimensions. Negative
# ones count from the end, and a kernel raises IndexError for one that is out of range.
def _index_rule(input: Spec, indices: list[Spec]) -> Spec:
    return Spec.dense(indices[0].shape + input.shape[len(indices) :], input.dtype)


def _put_rule(target: Spec, values: Spec, indices: list[Spec], accumulate: bool) -> None:
    check_fits(values.shape, _index_rule(target, indices).shape)


def _pure_put_rule(input: Spec, values: Spec, indices: list[Spec], accumulate: bool) -> Spec:
    _put_rule(input, values, indices, accumulate)
    return broadcast_rule(input)


def _index_gradient(grad: Tensor, input_shape: Shape, indices: list[Tensor]) -> AnyGradient:
    add_to = partial(put_, "index", values=grad, indices=indices, accumulate=True)
    return scattered(grad, input_shape, add_to)


def _put_into_copy(
    input: Tensor, values: Tensor, indices: list[Tensor], accumulate: bool
) -> Tensor:
    result = input.clone()
    call(INDEX_PUT_, result, values, indices, accumulate)
    return result


def _overwritten_gradient(grad: Tensor, indices: list[Tensor], accumulate: bool) -> Tensor:
    return grad if accumulate else call(INDEX_PUT, grad, grad._full_like((), 0.0), indices, False)


INDEX = Operation("index(input, indices[])", _index_rule, gradient=(_index_gradient,))
INDEX_PUT_ = Operation("index_put_(target!, values, indices[]; accumulate)", _put_rule, gradient=())
INDEX_PUT = Operation(
    "index_put(input, values, indices[]; accumulate)",
    _pure_put_rule,
    gradient=(_overwritten_gradient, lambda grad, indices: call(INDEX, grad, indices)),
    decomposition=_put_into_copy,
)


class _IndexedWrite(CopySlices):
    """A write at `indices` of a view."""

    __slots__ = ("accumulate",)

    def __init__(self, *write: Any, indices: list[Tensor], accumulate: bool) -> None:
        super().__init__(*write)
        self.saved = [Saved(each, None) for each in indices]
        self.accumulate = accumulate

    def read(self, region: Tensor) -> Tensor:
        return call(INDEX, region, self.unpack())

    def take(self, region: Tensor) -> Tensor:
        indices = self.unpack()
        written: Tensor = call(INDEX, region, indices)
        if not self.accumulate:
            put_("index_put", region, region._full_like((), 0.0), indices, accumulate=False)
        return written

    def release(self) -> None:
        self.saved = None

    def name(self) -> str:
        return "IndexPutBackward0"


def broadcast_indices(indices: Sequence[Tensor]) -> list[Tensor]:
    """Integer tensors as the canonical operand `indices`."""
    try:
        shape = broadcast_shapes(*[each._handle.shape for each in indices])
    except RuntimeError as error:
        raise IndexError(f"index: the index tensors' {error}") from None
    indices = [each if each.dtype is int64 else each.to(int64) for each in indices]
    return [each if each._handle.shape == shape else each.expand(shape) for each in indices]


def put_(
    caller: str, target: Tensor, values: Tensor, indices: list[Tensor], *, accumulate: bool
) -> Tensor:
    """Set, or add to, `target[indices]`. `values` has the target's dtype and device."""
    if values._version_counter is target._version_counter:
        values = values.clone()
    source = node_of(values)
    is_recorded = check_write(caller, target, source is not None)
    if innermost_handler((target, values, *indices)):
        return write(caller, target, call(INDEX_PUT, target, values, indices, accumulate))
    call(INDEX_PUT_, target, values, indices, accumulate)
    if is_recorded:
        kind = partial(_IndexedWrite, indices=indices, accumulate=accumulate)
        record_write(target, source, replaces=False, kind=kind)
    return target


def _require(condition: Tensor, message: str) -> None:
    """The device gets an index that may be out of range, so the host reads no value."""
    try:
        call(INDEX, condition.view(1), [(~condition).to(int64)])
    except IndexError:
        raise RuntimeError(message) from None


# An op of its own, so that a plan keeps the check although nothing uses its result.
REQUIRE = Operation(
    "require(condition; message) -> ()",
    lambda condition, message: None,
    dtypes=(bool_,),
    gradient=(),
    decomposition=_require,
)


def require(condition: Tensor, message: str) -> None:
    """Raise unless the rank-0 `condition` holds."""
    call(REQUIRE, condition, message)


# The flat positions of the `count` true elements.
NONZERO = Operation(
    "nonzero(input; count)",
    lambda input, count: Spec.dense((count,), int64),
    dtypes=(bool_,),
    gradient=(),
    decomposition=lambda input, count: call(ARGSORT, ~input.reshape(-1), 0)[:count].clone(),
)


def nonzero_indices(input: Tensor) -> tuple[Tensor, ...]:
    """For each dimension, the positions of the non-zero elements."""
    mask = input.to(bool_)
    return unravelled(call(NONZERO, mask, int(mask.sum())), mask.shape)


def unravelled(flat: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """The coordinates in `shape` of positions in the flattened tensor."""
    positions = []
    for size in shape[:0:-1]:
        positions.append(flat.fmod(size))
        flat = flat // size
    return flat, *positions[::-1]


@overload
def nonzero(
    input: Tensor, *, as_tuple: Literal[False] = False, out: Tensor | None = None
) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:  # type: ignore[misc]
    """The indices of the non-zero elements: one row each, or with `as_tuple` one tensor per dim."""
    indices = nonzero_indices(input)
    if as_tuple:
        return indices
    return stack(indices, 1) if input.ndim else indices[0].new_empty(len(indices[0]), 0)


def argwhere(input: Tensor) -> Tensor:
    """The indices of the non-zero elements, one row each."""
    return nonzero(input)


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, and then rows of `fill_value`. No value is read back."""
    rows = input.new_full((size, input.ndim), fill_value, dtype=int64)
    if input.ndim and input.numel():
        mask = input.to(bool_).flatten()
        first = call(ARGSORT, ~mask, 0)[:size]
        found = stack(unravelled(first, input.shape), 1)
        rows[: len(first)] = found.where(mask[first].unsqueeze(1), fill_value)
    return rows


def unravel_index(indices: Tensor, shape: SizeArgument) -> tuple[Tensor, ...]:
    """The coordinates in `shape` of `indices`, which are positions in the flattened tensor.

    The result has a tensor for each dimension, shaped like `indices`.
    """
    sizes = as_ints("unravel_index", (shape,))
    if indices.dtype.kind != INTEGRAL:
        raise TypeError(f"unravel_index: the indices must be integers, got {indices.dtype.name}")
    if min(sizes, default=0) < 0:
        raise ValueError(f"unravel_index: a size cannot be negative, got {list(sizes)}")
    return unravelled(indices.to(int64) % prod(sizes), sizes)[: len(sizes)]
