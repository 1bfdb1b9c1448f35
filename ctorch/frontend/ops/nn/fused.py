"""What the fused ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Spec
from ctorch.dispatch.dtypes import INTEGRAL
from ctorch.dispatch.registry import Key
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.core.modes import is_exporting

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def check_saved(given: Sequence[Spec], results: Sequence[Spec]) -> None:
    """Raise unless a backward op's gradients and saved tensors match the forward op's results."""
    found, expected = ([(spec.shape, spec.dtype) for spec in each] for each in (given, results))
    if found != expected:
        raise RuntimeError(f"got {found} where the forward op gives {expected}")


def is_preferred(op: Operation, *arguments: Any) -> bool:
    """Whether the device `prefers` this call. None does for an export, or tensors of two kinds."""
    key: Key = arguments[0]._key
    tensors = [each for each in arguments if isinstance(each, handles.Tensor)]
    if is_exporting() or any(each._key is not key for each in tensors):
        return False
    specs = [spec_of(each) if isinstance(each, handles.Tensor) else each for each in arguments]
    return key.backend.prefers(op.name, key.device, specs)


def call_on_numbers(op: Operation, input: Tensor, *arguments: Any) -> Any:
    """Call an op whose kernels take floats, and for integers its decomposition, which is exact."""
    if input._key.dtype.kind != INTEGRAL:
        return call(op, input, *arguments)
    specs = [
        spec_of(each) if isinstance(each, handles.Tensor) else each for each in (input, *arguments)
    ]
    try:
        op.rule(*specs)
    except RuntimeError as error:
        raise RuntimeError(f"{op.name}: {error}") from None
    assert op.decomposition is not None
    return op.decomposition(input, *arguments)
