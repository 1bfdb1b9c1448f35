"""Views with any strides, or of another dtype, on the devices whose backend has strided views."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, TypeAlias

from ctorch.dispatch import OPS, Shape, Spec, dtype, span
from ctorch.dispatch.spec import dense_strides, is_dense, may_overlap_itself, memory_order
from ctorch.frontend.autograd.history import MADE_UNDER_NO_GRAD, View
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import view as take_view
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.core import handles, storage
from ctorch.frontend.core.modes import capturing, changed_mode
from ctorch.frontend.core.size import as_ints
from ctorch.frontend.core.stand_ins import in_base, is_flipped, standing_in
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.shape.conjugates import flipped

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# For each dimension of a result, how far a step along it moves along each dimension of the input.
Steps: TypeAlias = tuple[Shape, ...]


def strides_of(steps: Steps, input_strides: Shape) -> Shape:
    """The strides of what `steps` pick from an input that has `input_strides`."""
    return tuple([sum(map(operator.mul, step, input_strides)) for step in steps])


def _positions(like: Tensor, input_shape: Shape, shape: Shape, steps: Steps) -> Tensor:
    """Where each element of the result is in the flattened input, as a vector."""
    positions = arange(1, device=like.device)
    for size, stride in zip(shape, strides_of(steps, dense_strides(input_shape)), strict=True):
        positions = positions.unsqueeze(-1) + arange(size, device=like.device) * stride
    return positions.reshape(-1)


def _gathered(input: Tensor, shape: Shape, steps: Steps) -> Tensor:
    positions = _positions(input, input.shape, shape, steps)
    return input.reshape(-1).index_select(0, positions).view(shape)


def _repeats_elements(input_shape: Shape, shape: Shape, steps: Steps) -> bool:
    return may_overlap_itself(shape, strides_of(steps, dense_strides(input_shape)))


def _view_if_possible(input: Tensor, shape: Shape, steps: Steps) -> Tensor | None:
    has_views = input._key.backend.has_strided_views
    return take_view(RESTRIDE, input, shape, steps) if has_views else None


def _view_if_writable(input: Tensor, shape: Shape, steps: Steps) -> Tensor | None:
    repeats = _repeats_elements(input.shape, shape, steps)
    return None if repeats else _view_if_possible(input, shape, steps)


def _restride_gradient(grad: Tensor, input_shape: Shape, shape: Shape, steps: Steps) -> Tensor:
    total = grad.new_zeros(input_shape)
    if (part := _view_if_writable(total, shape, steps)) is not None:
        part.copy_(grad)
        return total
    positions = _positions(grad, input_shape, shape, steps)
    return total.view(-1).index_add(0, positions, grad.reshape(-1)).view(input_shape)


# `result[i, j] = input[i * steps[0] + j * steps[1]]`. It speaks of indices and not of memory, so it
# means the same for any layout of the input, as plans and ONNX need. Its kernel is `Backend.alias`.
RESTRIDE = ViewOperation(
    "restride(input; shape, steps)",
    lambda input, shape, steps: Spec(shape, input.dtype, strides_of(steps, input.strides)),
    backward=_restride_gradient,
    locate=_view_if_writable,
    locate_repeating=_view_if_possible,
    decomposition=_gathered,
)


def restride(input: Tensor, shape: Shape, steps: Steps) -> Tensor:
    """The view that `steps` pick from `input`, or a stand-in for it. They must stay in bounds."""
    result = take_view(RESTRIDE, input, shape, steps)
    if handler_of(input):  # its parts are what is viewed
        return result
    if not input._key.backend.has_strided_views:
        return standing_in(result, input, lambda source: _gathered(source, shape, steps))
    if _repeats_elements(input.shape, shape, steps):
        _refuse_recorded_writes(result, "several of its elements share one memory location")
    return result


def unit_steps(ndim: int) -> list[Shape]:
    """The steps that leave `ndim` dimensions as they are."""
    return [tuple([int(i == dim) for i in range(ndim)]) for dim in range(ndim)]


def _refuse_recorded_writes(view: Tensor, reason: str) -> None:
    step = view._history
    assert isinstance(step, View)
    step.refusal = step.refusal or reason


def _storage_gradient(
    grad: Tensor, input_shape: Shape, length: int, strides: Shape, offset: int
) -> Tensor:
    """Elements that share a memory location share its gradient."""
    grad, steps = grad[offset:], tuple([(stride,) for stride in strides])
    if may_overlap_itself(input_shape, strides):
        ones = grad.new_ones(input_shape)
        grad = grad / _restride_gradient(ones, grad.shape, input_shape, steps).clamp(min=1)
    return restride(grad, input_shape, steps)


# All of the input's storage as a vector, in which the input has `strides` and `offset`.
WHOLE_STORAGE = ViewOperation(
    "whole_storage(input; length, strides, offset)",
    lambda input, length, strides, offset: Spec.dense((length,), input.dtype),
    backward=_storage_gradient,
    locate=None,
    decomposition=lambda input, length, *_: storage.alias(
        "as_strided", input, Spec.dense((length,), input.dtype), 0
    ),
)


def _check_offset(input: Tensor, offset: int) -> None:
    if (found := storage.storage_offset(input)) != offset:
        raise RuntimeError(
            f"as_strided: the plan was captured for an input at storage offset {offset}, and got "
            f"one at {found}; pass a clone() each time, or slice in place of giving an offset"
        )


CHECK_OFFSET = Operation(
    "check_offset(input; offset) -> ()", lambda *_: None, gradient=(), decomposition=_check_offset
)


def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view of the storage with the shape `size` and strides `stride`, from `storage_offset`.

    All three count in elements. The offset is by default that of `input`.
    """
    if is_flipped(input) and in_base("as_strided", input) is not input:
        return flipped(as_strided(flipped(input), size, stride, storage_offset))
    shape, strides = as_ints("as_strided", (size,)), as_ints("as_strided", (stride,))
    block, width = storage.allocation_of("as_strided", input), input.dtype.itemsize
    start = block.offset // width if storage_offset is None else operator.index(storage_offset)
    storage.check_bounds("as_strided", Spec(shape, input.dtype, strides), start, block.nbytes)
    if storage_offset is not None and (capture := capturing.get()):
        memory, is_input = capture.memory_behind(input)
        if is_input:
            call(CHECK_OFFSET, memory, storage.storage_offset(memory))
    vector = _vector_over(input, start, span(shape, strides))
    return restride(vector, shape, tuple([(each,) for each in strides]))


def _vector_over(input: Tensor, start: int, length: int) -> Tensor:
    """A view of `length` elements of the storage, from `start`.

    It is cut from `input` or its base if one of them has them all, so that gradients reach them.
    """
    block, capture = storage.allocation_of("as_strided", input), capturing.get()
    sources = [input]
    if isinstance(step := input._history, View):
        base = step.root()
        # A plan's next input may be a view of another base.
        is_known = not capture or capture.memory_behind(input)[0]._handle is base._handle
        if is_known and base._key is input._key:
            with changed_mode(grad=step.refusal is not MADE_UNDER_NO_GRAD):
                sources.append(base.view(base.shape))
    for source in sources:
        shape, _, strides = handles.spec_of(source)
        order, own = memory_order(shape, strides), storage.allocation_of("as_strided", source)
        first = start - storage.storage_offset(source)
        is_inside = own.owner is block.owner and 0 <= first <= prod(shape) - length
        if is_inside and is_dense(shape, strides, order):
            return source.permute(order).view(-1)[first : first + length]
    if capture:
        capture.check_read(input)
    place = input.stride(), storage.storage_offset(input)
    whole = take_view(WHOLE_STORAGE, input, block.nbytes // input.dtype.itemsize, *place)
    _refuse_recorded_writes(whole, "it may reach beyond the elements of its base")
    return whole[start : start + length]


def _reinterpreted(input: Spec, element: dtype) -> Spec:
    shape, old, strides = input
    if element.itemsize == old.itemsize:
        return Spec(shape, element, strides)
    if not shape or (strides[-1] != 1 and shape[-1] > 1 and 0 not in shape):
        raise RuntimeError(
            f"view: to see {old.name} as {element.name}, the last dimension must have stride 1; "
            f"got shape {list(shape)} and strides {list(strides)}. Use flatten() or contiguous()"
        )
    in_bytes = [each * old.itemsize for each in (shape[-1], *strides[:-1])]
    if any(each % element.itemsize for each in in_bytes):
        raise RuntimeError(
            f"view: to see {old.name} as {element.name}, the last size and the other strides must "
            f"be divisible by {element.itemsize // old.itemsize}; got shape {list(shape)} and "
            f"strides {list(strides)}"
        )
    last, *outer = (each // element.itemsize for each in in_bytes)
    return Spec((*shape[:-1], last), element, (*outer, 1))


def _bitcast_rule(input: Spec, element: dtype) -> Spec:
    return Spec.dense(_reinterpreted(Spec.dense(input.shape, input.dtype), element).shape, element)


# A copy with the same bits. A plan's views keep their dtype, so this stands in for `view` there.
BITCAST = Operation(
    "bitcast(input; dtype)",
    _bitcast_rule,
    gradient=(),
    decomposition=lambda input, dtype: storage.alias(
        "view", input.new_empty(input.shape).copy_(input), _bitcast_rule(input, dtype), 0
    ),
)

# They rest on `Backend.alias`, so there is nothing for a plugin's kernels to add.
del OPS[WHOLE_STORAGE.name], OPS[CHECK_OFFSET.name], OPS[BITCAST.name]


def view_as_dtype(input: Tensor, element: dtype) -> Tensor:
    """The same bytes as another dtype, outside the graph. A new width rescales the last size."""
    if element is input.dtype:
        return input.view(input.shape)
    spec = _reinterpreted(handles.spec_of(input), element)
    offset, rest = divmod(storage.allocation_of("view", input).offset, element.itemsize)
    if rest:
        raise RuntimeError(
            f"view: storage offset {input.storage_offset()} of {input.dtype.name} falls inside an "
            f"element of {element.name}; view a clone()"
        )
    if capturing.get():
        copy = call(BITCAST, input.detach(), element)
        return standing_in(copy, input, lambda source: call(BITCAST, source, element))
    result = storage.alias("view", input, spec, offset)
    result._version_counter = input._version_counter
    return result
