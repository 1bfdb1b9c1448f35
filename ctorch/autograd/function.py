"""Differentiable functions with a hand-written gradient."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ctorch.frontend.calling.custom import FunctionCtx, apply_custom
from ctorch.frontend.core.modes import is_grad_enabled, no_grad
from ctorch.frontend.tensor import Tensor

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class Function:
    """Subclass with static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply`.

    `backward` gets a gradient per output and returns one, or None, per argument. A `forward`
    without `ctx` goes with `setup_context(ctx, inputs, output)`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Nothing in here is recorded."""
        raise NotImplementedError("a Function must define a static forward method")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Save what `backward` needs, for a `forward` that takes no `ctx`."""
        raise NotImplementedError("this Function's forward takes ctx, and saves what it needs")

    # With both stars, type checkers accept an override that names each gradient.
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any, **kwargs: Any) -> Any:
        """Turn the outputs' gradients into the arguments'."""
        raise NotImplementedError("a Function must define a static backward method to be trained")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record `backward` as its gradient."""
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            bound = inspect.signature(cls.forward).bind(*[None] * takes_context, *args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"{cls.__name__}: forward cannot have keyword-only arguments")
            args = bound.args[takes_context:]

        def forward_then_save(ctx: FunctionCtx, *inputs: Any) -> Any:
            output = cls.forward(*inputs)
            cls.setup_context(ctx, inputs, output)
            return output

        forward = cls.forward if takes_context else forward_then_save
        return apply_custom(f"{cls.__name__}Backward", args, forward, cls.backward, exact=False)


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that is not written in ops, so that differentiating it is an error."""

    def refuse(ctx: FunctionCtx, *grads: Tensor) -> None:
        raise RuntimeError(f"{backward.__qualname__} is marked @once_differentiable")

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Any) -> Any:
        if not is_grad_enabled():
            return backward(ctx, *grads)
        with no_grad():
            results = backward(ctx, *grads)
        sources = (*grads, *ctx.saved_tensors)
        return apply_custom("Error", sources, lambda *_: results, refuse, exact=False)

    return guarded
