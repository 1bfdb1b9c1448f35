"""Complex tensors seen as pairs of real numbers, and the other way round."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import OPS, Spec, dtype
from ctorch.frontend.calling.schema import ViewOperation
from ctorch.frontend.core import handles, storage
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.modes import capturing
from ctorch.frontend.core.stand_ins import mirror, standing_in
from ctorch.frontend.core.strides import in_pairs
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.ops.pointwise import complex_parts
from ctorch.frontend.ops.pointwise.complex_parts import imaginary_part, real_part
from ctorch.frontend.ops.shape.conjugates import conj, is_conj
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.ops.shape.steps import copying_step, step_to, through_part

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def paired(input: Tensor) -> Tensor:
    """`view_as_real`, as a copy."""
    return stack([real_part(input), imaginary_part(input)], -1)


def unpaired(input: Tensor) -> Tensor:
    """`view_as_complex`, as a copy."""
    return complex_parts.complex(input[..., 0], input[..., 1])


def _can_alias(input: Tensor) -> bool:
    """Whether `input` can be seen as another dtype. The views of a plan keep theirs."""
    return not (handler_of(input) or capturing.get()) and input._key.backend.has_strided_views


def _has_whole_pairs(input: Tensor) -> bool:
    *outer, inner = input.stride()
    steps = [step for step, size in zip(outer, input.shape, strict=False) if size > 1]
    offset = storage.storage_offset(input)
    return not input.numel() or (inner == 1 and not any(each % 2 for each in (*steps, offset)))


def _retyped(op: ViewOperation, input: Tensor) -> Tensor:
    """Take the view `op` of `input`, which `_can_alias`."""
    spec = op.rule(handles.spec_of(input))
    offset = storage.allocation_of(op.name, input).offset // spec.dtype.itemsize
    result = storage.alias(op.name, input, spec, offset)
    result._history, result._version_counter = step_to(result, op, input), input._version_counter
    return result


def _as_complex_rule(input: Spec) -> Spec:
    strides = tuple([step // 2 for step in input.strides[:-1]])
    return Spec(input.shape[:-1], input.dtype.to_complex(), strides)


VIEW_AS_REAL: ViewOperation = ViewOperation(
    "view_as_real(input)",
    in_pairs,
    backward=lambda grad, source_shape: unpaired(grad),
    locate=lambda gradient: _retyped(VIEW_AS_REAL, gradient) if _can_alias(gradient) else None,
    decomposition=paired,
    retype=dtype.to_real,
)
VIEW_AS_COMPLEX: ViewOperation = ViewOperation(
    "view_as_complex(input)",
    _as_complex_rule,
    backward=lambda grad, source_shape: paired(grad),
    locate=lambda gradient: (
        _retyped(VIEW_AS_COMPLEX, gradient)
        if _can_alias(gradient) and _has_whole_pairs(gradient)
        else None
    ),
    decomposition=unpaired,
    retype=dtype.to_complex,
)
# They rest on `Backend.alias`, so there is nothing for a plugin's kernels to add.
del OPS[VIEW_AS_REAL.name], OPS[VIEW_AS_COMPLEX.name]


_REAL = copying_step("real_view", real_part, lambda grad: grad + 0j, dtype.to_real)
_IMAG = copying_step(
    "imag_view",
    imaginary_part,
    lambda grad: complex_parts.complex(grad.new_zeros(()), grad),
    dtype.to_real,
)


def stand_in(op: ViewOperation, input: Tensor) -> Tensor:
    """A copy in the place of the view `op`, whose values and gradient follow writes to `input`."""
    copy, handler = op.decomposition, handler_of(input)
    assert copy is not None
    if handler and not handler.has_own_graph:  # autograd records the ops on its parts
        return standing_in(copy(input), input, copy)
    result = copy(input if handler else input.detach())
    result._history = step_to(result, op, input)
    return standing_in(result, input, copy)


def _check_complex(caller: str, input: Tensor) -> None:
    if not input.is_complex():
        raise RuntimeError(f"{caller}: needs a complex tensor, got {input.dtype.name}")


def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor with one more dimension, for the real and imaginary parts."""
    _check_complex("view_as_real", input)
    if (result := through_part(view_as_real, input)) is not None:
        return result
    return _retyped(VIEW_AS_REAL, input) if _can_alias(input) else stand_in(VIEW_AS_REAL, input)


@autocasting(Precision.FULL)
def view_as_complex(input: Tensor) -> Tensor:
    """A view in which the last dimension, of size 2, gives the parts of complex numbers."""
    if input.dtype not in complex_parts.COMPLEX.dtypes or input.shape[-1:] != (2,):
        raise RuntimeError(
            "view_as_complex: needs float32 or float64 with a last dimension of size 2, got "
            f"{input.dtype.name} {list(input.shape)}"
        )
    if (result := through_part(view_as_complex, input)) is not None:
        return result
    if not _can_alias(input):
        return stand_in(VIEW_AS_COMPLEX, input)
    if not _has_whole_pairs(input):
        raise RuntimeError(
            "view_as_complex: the last dimension must have stride 1, and the other strides and the "
            f"storage offset must be even; got {list(input.stride())} and "
            f"{input.storage_offset()}. View a clone() or use complex(real, imag)"
        )
    return _retyped(VIEW_AS_COMPLEX, input)


def real(input: Tensor) -> Tensor:
    """A view of the real parts, or `input` itself if it is real."""
    if not input.is_complex():
        return input
    if (result := through_part(real, input)) is not None:
        return result
    if is_conj(input) and mirror(input) is not None:
        return real(conj(input))
    return view_as_real(input).select(-1, 0) if _can_alias(input) else stand_in(_REAL, input)


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts of a complex tensor."""
    _check_complex("imag", input)
    if (result := through_part(imag, input)) is not None:
        return result
    if _can_alias(input):
        return view_as_real(input).select(-1, 1)
    return stand_in(_IMAG, input)


def set_real(self: Tensor, value: Tensor | float) -> None:
    """Overwrite the real parts with `value`, broadcast."""
    if not self.is_complex() or _can_alias(self):
        real(self).copy_(value)
    else:
        self.copy_(complex_parts.complex(real_part(self).copy_(value), imaginary_part(self)))


def set_imag(self: Tensor, value: Tensor | float) -> None:
    """Overwrite the imaginary parts with `value`, broadcast."""
    if not self.is_complex() or _can_alias(self):
        imag(self).copy_(value)
    else:
        self.copy_(complex_parts.complex(real_part(self), imaginary_part(self).copy_(value)))
