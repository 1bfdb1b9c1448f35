"""Running a module between the functions that users attached to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from ctorch.frontend.autograd.graph import Edges, Node, Output
from ctorch.frontend.autograd.history import View, node_of
from ctorch.frontend.autograd.hooks import Hook
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.core.wrappers import refuse_wrappers
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules._hook_tables import listed

if TYPE_CHECKING:
    from ctorch.nn.modules.module import Module

Grads: TypeAlias = tuple[Tensor | None, ...]


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`module.forward(*args, **kwargs)`, with the hooks around it."""
    waiting = listed(module, "_forward_hooks", "with_kwargs", "always_called")
    output = None
    try:
        args, kwargs = _before_forward(module, args, kwargs)
        before, after = listed(module, "_backward_pre_hooks"), listed(module, "_backward_hooks")
        watched = (before or after) and is_grad_enabled()
        backward = _BackwardHooks(module, before, after) if watched else None
        args = backward.enter(args) if backward else args
        output = module.forward(*args, **kwargs)
        while waiting:
            output = _after_forward(waiting.pop(0), module, args, kwargs, output)
        return backward.leave(output) if backward else output
    except Exception:
        for hook in waiting:
            _, _, always_call = hook
            if always_call:
                with suppress(Exception):  # the first failure is the one to report
                    _after_forward(hook, module, args, kwargs, output)
        raise


def _before_forward(
    module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    for function, with_kwargs in listed(module, "_forward_pre_hooks", "with_kwargs"):
        changed = function(module, args, *[kwargs] * with_kwargs)
        if changed is None:
            continue
        if not with_kwargs:
            args = _as_tuple(changed)
        elif isinstance(changed, tuple) and len(changed) == 2:
            args, kwargs = changed
        else:
            raise RuntimeError(
                "a forward pre-hook registered with_kwargs must return None or (args, kwargs), "
                f"got {type(changed).__name__}"
            )
    return args, kwargs


def _after_forward(hook: Hook, module: Module, args: Any, kwargs: Any, output: Any) -> Any:
    function, with_kwargs, _ = hook
    changed = function(module, args, *[kwargs] * with_kwargs, output)
    return output if changed is None else changed


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


class _BackwardHooks:
    """The backward hooks of one call, which see the gradients of its outputs and arguments."""

    def __init__(self, module: Module, before: list[Hook], after: list[Hook]) -> None:
        self._module, self._before, self._after = module, before, after
        self._grad_output: Grads | None = None
        self._untracked_inputs: Grads | None = None

    def enter(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not any(map(_is_tracked, args)):
            self._untracked_inputs = (None,) * len(args)
        return _tapped(args, self._at_inputs)

    def leave(self, output: Any) -> Any:
        tapped = _tapped(_as_tuple(output), self._at_outputs)
        if not isinstance(output, tuple):
            return tapped[0]
        return getattr(type(output), "_make", tuple)(tapped)

    def _at_outputs(self, grads: Grads) -> Grads:
        self._grad_output = grads = self._through(self._before, grads)
        if self._untracked_inputs is not None:  # no gradient will arrive there to start the hooks
            self._at_inputs(self._untracked_inputs)
        return grads

    def _at_inputs(self, grads: Grads) -> Grads:
        grad_output, self._grad_output = self._grad_output, None
        return grads if grad_output is None else self._through(self._after, grads, grad_output)

    def _through(self, hooks: list[Hook], grads: Grads, *others: Grads) -> Grads:
        for (function,) in hooks:
            changed = function(self._module, grads, *others)
            if changed is not None:
                if len(changed) != len(grads):
                    raise RuntimeError(
                        f"a backward hook of {type(self._module).__name__} returned "
                        f"{len(changed)} gradients; return None or a tuple of {len(grads)}"
                    )
                grads = tuple(changed)
        return grads


class _Tap(Node):
    """Passes the gradients of several tensors through `function` together."""

    __slots__ = ("function", "result_count")
    is_builtin = False

    def __init__(self, edges: Edges, first: Tensor, function: Callable[[Grads], Grads]) -> None:
        super().__init__(edges, first._handle.shape, first._key)
        self.function = function
        self.result_count = len(edges)

    def backward(self, grad: Any, edges: Edges) -> Sequence[Tensor | None]:
        return self.function(tuple(grad) if type(grad) is list else (grad,))

    def name(self) -> str:
        return "ModuleHookBackward"


def _is_tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _tapped(values: tuple[Any, ...], function: Callable[[Grads], Grads]) -> tuple[Any, ...]:
    """Replace the tensors that require grad by aliases whose gradients go through `function`."""
    refuse_wrappers("a module's backward hook", filter(_is_tracked, values))
    edges = [node_of(value) if _is_tracked(value) else None for value in values]
    positions = [position for position, edge in enumerate(edges) if edge is not None]
    if not positions:
        return values
    tap = _Tap(edges, values[positions[0]], function)
    tapped = list(values)
    for position in positions:
        alias = values[position].detach()
        alias._history = tap if len(edges) == 1 else Output(tap, position, alias)
        # A write to the alias would change the original's values but not its history.
        tapped[position] = guarded = alias.view(alias.shape)
        assert isinstance(guarded._history, View)
        guarded._history.refusal = "it enters or leaves a module that has a backward hook"
    return tuple(tapped)
