"""The keyword `out` of the public functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ctorch.dispatch.dtypes import can_cast
from ctorch.frontend.calling.mutation import write
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import is_grad_enabled

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def call_into(
    out: Any,
    caller: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call `function` and store its result in `out`: a tensor, one for each result, or None."""
    if "options" in function.__annotations__ and isinstance(out, handles.Tensor):
        kwargs = {"dtype": out.dtype, "device": out.device, **kwargs}
    result = function(*args, **kwargs)
    if out is None:
        return result
    if not (isinstance(result, tuple) and isinstance(out, tuple | list)):
        return _stored(caller, result, out)
    if len(result) != len(out):
        raise TypeError(f"{caller}: out must hold {len(result)} tensors, got {len(out)}")
    stored = [_stored(caller, *pair) for pair in zip(result, out, strict=True)]
    return getattr(result, "_make", tuple)(stored)


def _stored(caller: str, result: Any, out: Any) -> Tensor:
    if not (isinstance(result, handles.Tensor) and isinstance(out, handles.Tensor)):
        raise TypeError(
            f"{caller}: cannot store a {type(result).__name__} in a {type(out).__name__}"
        )
    if is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise RuntimeError(f"{caller}: gradients do not flow through out; drop it, or use no_grad")
    if (
        result.device is not out.device
        or not can_cast(result.dtype, out.dtype)
        or (out.numel() and out.shape != result.shape)
    ):
        raise RuntimeError(
            f"{caller}: the result has shape {list(result.shape)}, {result._key}, and out has "
            f"{list(out.shape)}, {out._key}; pass a matching tensor, or an empty one to be resized"
        )
    if out.shape != result.shape:
        out.data = out.new_empty(result.shape)
    return write(caller, out, result)
