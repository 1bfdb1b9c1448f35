"""`compile`. Saved models name this module, so the function stays here."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from ctorch.nn.modules.module import Module
from ctorch.plan._function import IS_PORTABLE, CompiledFunction, Settings
from ctorch.plan._module import CompiledModule
from ctorch.plan.deferred import DeferringFunction
from ctorch.plan.static import StaticFunction

Function = TypeVar("Function", bound=Callable[..., Any])

_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@overload
def compile(model: Function, **settings: Any) -> Function: ...
@overload
def compile(model: None = None, **settings: Any) -> Callable[[Function], Function]: ...
def compile(  # type: ignore[misc]
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
    static: bool = False,
) -> Any:
    """A function or module that does the same faster, by running its ops as fused plans.

    It may be a forward pass, or a whole step with `backward` and the optimizer. Its Python runs on
    every call, and its ops wait until the call ends or a value is read, which is a graph break.
    With `fullgraph`, reading a value raises `CaptureError` instead.

    With `static`, the Python runs only to capture a plan, which later calls replay, as with
    `jax.jit`. That is faster for tiny steps. Such a function must not read a tensor's values,
    and the Python state that it reads is frozen at capture, so pass what changes as a tensor.

    `backend="eager"` uses the device's ordinary kernels, unfused. `dynamic=True` says that shapes
    are meant to change, which silences `RecompileWarning`. `mode` is a speed hint. With `disable`,
    `model` itself is returned.
    """
    if backend not in IS_PORTABLE or mode not in _MODES or options:
        raise ValueError(
            f"compile: backend must be one of {list(IS_PORTABLE)} and mode one of "
            f"{list(_MODES)}, and there are no options; got {backend!r}, {mode!r} and {options!r}"
        )
    settings = Settings(backend, fullgraph, dynamic, static)
    if model is None:
        return partial(compile, disable=disable, **settings._asdict())
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    if disable:
        return model
    kind = StaticFunction if static else DeferringFunction
    if isinstance(model, Module):
        return CompiledModule(kind(getattr(model, "_orig_mod", model), settings))
    return kind(model._function if isinstance(model, CompiledFunction) else model, settings)
