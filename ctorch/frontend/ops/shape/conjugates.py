"""Conjugates that act as views. Each is a stand-in, so no kernel meets a conjugate flag."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch.spec import may_overlap_itself
from ctorch.frontend.core.modes import capturing
from ctorch.frontend.core.stand_ins import ReadOnlyCounter, computed_by
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.ops.pointwise.complex_parts import conj as conj_physical
from ctorch.frontend.ops.shape.pairs import copying_step, stand_in, through_part

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_CONJUGATE = copying_step("conj_view", conj_physical, conj_physical, lambda element: element)


def conj(input: Tensor) -> Tensor:
    """A view with the imaginary parts negated, or `input` itself if it is real."""
    if not input._key.dtype.is_complex:
        return input
    if (result := through_part(conj, input)) is not None:
        return result
    is_writable = (
        not (handler_of(input) or capturing.get())
        and input._key.backend.is_writable(input._handle)
        and type(input._version_counter) is not ReadOnlyCounter
        and not may_overlap_itself(input.shape, input.stride())
    )
    return stand_in(_CONJUGATE, input, is_writable=is_writable)


def adjoint(input: Tensor) -> Tensor:
    """A view of the conjugate, with the last two dimensions swapped."""
    return conj(input.mT if input.ndim else input)


def is_conj(input: Tensor) -> bool:
    """Whether `input` is a view that `conj` made, or a complex view of one."""
    return input._key.dtype.is_complex and computed_by(input) is conj_physical


def is_neg(input: Tensor) -> bool:
    """Whether `input` is a real view, such as the imaginary parts, of what `conj` made."""
    return not input._key.dtype.is_complex and computed_by(input) is conj_physical


def resolve_conj(input: Tensor) -> Tensor:
    """A copy if `is_conj(input)`, and otherwise `input` itself."""
    return input.clone() if is_conj(input) else input


def resolve_neg(input: Tensor) -> Tensor:
    """A copy if `is_neg(input)`, and otherwise `input` itself."""
    return input.clone() if is_neg(input) else input
