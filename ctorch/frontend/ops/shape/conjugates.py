"""Conjugates that act as views. Each is a stand-in, so no kernel meets a conjugate flag."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch.spec import is_dense, may_overlap_itself, memory_order, span
from ctorch.frontend.core import handles, storage
from ctorch.frontend.core.modes import capturing
from ctorch.frontend.core.stand_ins import (
    ReadOnlyCounter,
    is_flipped,
    mirror,
    shows_memory,
    standing_in,
)
from ctorch.frontend.core.strides import with_like_gaps
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.ops.pointwise.arithmetic import neg
from ctorch.frontend.ops.pointwise.complex_parts import conj as conj_physical
from ctorch.frontend.ops.shape.steps import copying_step, step_to, through_part

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_CONJUGATE = copying_step("conj_view", conj_physical, conj_physical, lambda element: element)
_NEGATE = copying_step("neg_view", neg, neg, lambda element: element)


def conj(input: Tensor) -> Tensor:
    """A view with the imaginary parts negated, or `input` itself if it is real."""
    if not input._key.dtype.is_complex:
        return input
    result = through_part(conj, input)
    return flipped(input) if result is None else result


def flipped(input: Tensor) -> Tensor:
    """A view of the conjugate of a complex `input`, or of the negative of a real one."""
    op, flip = (_CONJUGATE, conj_physical) if input._key.dtype.is_complex else (_NEGATE, neg)
    if (base := mirror(input)) is not None:
        base._history = step_to(base, op, input)
        return base
    handler = handler_of(input)
    if handler and not handler.has_own_graph:  # autograd records the ops on its parts
        return standing_in(flip(input), input, flip, is_flip=True)
    result = flip(input if handler else input.detach())
    can_pass_on = not (handler or capturing.get())
    is_apart = can_pass_on and not may_overlap_itself(input.shape, input.stride())
    if is_apart and shows_memory(input):
        result = _laid_out_like(result, input)
    is_writable = (
        is_apart
        and input._key.backend.is_writable(input._handle)
        and type(input._version_counter) is not ReadOnlyCounter
    )
    result._history = step_to(result, op, input)
    return standing_in(result, input, flip, is_writable=is_writable, is_flip=True)


def _laid_out_like(values: Tensor, input: Tensor) -> Tensor:
    """`values`, of which `contiguous` and `reshape` make a copy exactly if they do of `input`."""
    spec = handles.spec_of(input)
    if not is_dense(spec.shape, spec.strides, memory_order(spec.shape, spec.strides)):
        spec = with_like_gaps(spec)
    if spec.strides == values.stride():
        return values
    memory = values.new_zeros(span(spec.shape, spec.strides))
    return storage.alias("conj", memory, spec, 0).copy_(values)


def adjoint(input: Tensor) -> Tensor:
    """A view of the conjugate, with the last two dimensions swapped."""
    return conj(input.mT if input.ndim else input)


def is_conj(input: Tensor) -> bool:
    """Whether `input` is a view that `conj` made, or a complex view of one."""
    return input._key.dtype.is_complex and is_flipped(input)


def is_neg(input: Tensor) -> bool:
    """Whether `input` is a real view, such as the imaginary parts, of what `conj` made."""
    return not input._key.dtype.is_complex and is_flipped(input)


def resolve_conj(input: Tensor) -> Tensor:
    """A copy if `is_conj(input)`, and otherwise `input` itself."""
    return input.clone() if is_conj(input) else input


def resolve_neg(input: Tensor) -> Tensor:
    """A copy if `is_neg(input)`, and otherwise `input` itself."""
    return input.clone() if is_neg(input) else input
