"""What the top-level functions add to the ops: `out`, and an error for what is no tensor.

Methods and operators bind the ops themselves, and so never pay for either.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ctorch.dispatch.dtypes import can_cast
from ctorch.frontend import ops
from ctorch.frontend.calling.mutation import write
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.tensor import Tensor


def accepting_out(namespace: dict[str, Any]) -> dict[str, Any]:
    """The op functions of the module `namespace`, each with the further keyword `out`."""
    return {
        name: _with_out(value, namespace["__name__"], name)
        for name, value in namespace.items()
        if isinstance(value, FunctionType) and value.__module__.startswith(ops.__name__)
    }


def _with_out(function: Callable[..., Any], module: str, name: str) -> Callable[..., Any]:
    makes_tensor = "options" in function.__annotations__

    @functools.wraps(function)
    def public(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if makes_tensor and isinstance(out, Tensor):
            kwargs = {"dtype": out.dtype, "device": out.device, **kwargs}
        try:
            result = function(*args, **kwargs)
        except AttributeError as error:
            raise _reworded(name, error, (*args, *kwargs.values())) from None
        if out is None:
            return result
        if not (isinstance(result, tuple) and isinstance(out, tuple | list)):
            return _stored(name, result, out)
        if len(result) != len(out):
            raise TypeError(f"{name}: out must hold {len(result)} tensors, got {len(out)}")
        stored = [_stored(name, *pair) for pair in zip(result, out, strict=True)]
        return getattr(result, "_make", tuple)(stored)

    public.__module__, public.__name__, public.__qualname__ = module, name, name
    return public


def _reworded(caller: str, error: AttributeError, arguments: tuple[Any, ...]) -> Exception:
    """Ops do not check that a tensor is one. What else was passed fails at its first attribute."""
    if isinstance(error.obj, Tensor) or not any(error.obj is each for each in arguments):
        return error
    return TypeError(
        f"{caller}: expected a tensor, got {type(error.obj).__name__}; convert it with "
        "ctorch.tensor()"
    )


def _stored(caller: str, result: Any, out: Any) -> Tensor:
    if not (isinstance(result, Tensor) and isinstance(out, Tensor)):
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
