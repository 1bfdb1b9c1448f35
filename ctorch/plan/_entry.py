"""The ways from a function to a plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, overload

from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.plan import passes
from ctorch.plan._arguments import containers_in, leaves_of, outline
from ctorch.plan._effects import Snapshot
from ctorch.plan._function import IS_PORTABLE, CompiledFunction
from ctorch.plan._ir import Plan
from ctorch.plan._module import CompiledModule
from ctorch.plan._surroundings import Surroundings
from ctorch.plan._tracer import Tracer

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
) -> Any:
    """A function or module that does the same faster, by running a plan in place of its code.

    It may be a forward pass, or a whole step with `backward` and the optimizer. The code runs only
    when a plan is captured: on the first call, and whenever shapes, dtypes, Python arguments or the
    Python state that it reads are new. It must not read a tensor's values.

    With `fullgraph`, a call that would have to run eagerly is an error instead of a warning.
    `backend="eager"` replays the device's ordinary kernels, unfused. `dynamic` and `mode` are speed
    hints. With `disable`, `model` itself is returned.
    """
    if backend not in IS_PORTABLE or mode not in _MODES or options:
        raise ValueError(
            f"compile: backend must be one of {list(IS_PORTABLE)} and mode one of "
            f"{list(_MODES)}, and there are no options; got {backend!r}, {mode!r} and {options!r}"
        )
    if model is None:
        return partial(compile, fullgraph=fullgraph, backend=backend, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    if disable:
        return model
    if isinstance(model, Module):
        return CompiledModule(
            CompiledFunction(getattr(model, "_orig_mod", model), backend, fullgraph)
        )
    return CompiledFunction(
        model._function if type(model) is CompiledFunction else model, backend, fullgraph
    )


def capture(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None
) -> Plan:
    """The plan of one call without gradients, for exporting. Nothing runs, and nothing changes.

    Its inputs are the tensors among the arguments, and its outputs those in the result, in order.
    All other tensors are constants that share their memory; writes to those are left out.
    """
    plan = capture_verbatim(function, args, kwargs)
    updates = {state: value for state, value in plan.updates.items() if state in plan.inputs}
    plan = replace(plan, updates=updates)
    return passes.remove_dead_code(passes.merge_duplicates(passes.simplify(plan)))


def capture_verbatim(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None
) -> Plan:
    """`capture` before the passes, which act on particular sizes. Constants may have updates."""
    arguments = tuple(args), kwargs or {}
    given: list[Tensor] = []
    objects: list[Any] = []
    outline(arguments, given, objects)
    if len({id(each._handle) for each in given}) < len(given):
        raise ValueError("capture: one tensor is given for two inputs; pass a clone() for one")
    surroundings = Surroundings([function, *objects])
    snapshot = Snapshot(
        surroundings, given + (surroundings.tensors() or []), containers_in(arguments)
    )
    tracer = Tracer()
    inputs = tuple(tracer.alias_of(each).storage.first for each in given)
    try:
        with no_grad(), tracer.recording():
            result = function(*arguments[0], **arguments[1])
    finally:
        tracer.rewind_versions()
        snapshot.restore()
    plan = tracer.plan(
        [tracer.value_of(each) for each in leaves_of(result) if isinstance(each, Tensor)]
    )
    constants = {each.first: each.handle for each in tracer.inputs[len(inputs) :]}
    return replace(plan, inputs=inputs, constants={**plan.constants, **constants})
