"""Differentiable functions with a hand-written gradient."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ctorch.frontend.calling.custom import FunctionCtx, apply_custom
from ctorch.frontend.core.modes import is_grad_enabled, no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms import custom

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class Function:
    """Subclass with static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply`.

    `backward` gets a gradient per output and returns one, or None, per argument. A `forward`
    without `ctx` goes with `setup_context(ctx, inputs, output)`. Forward mode needs `jvp`. Under
    `vmap` the methods run on batched tensors, whatever `generate_vmap_rule` says, unless the class
    has a `vmap` of its own.
    """

    generate_vmap_rule = False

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

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any, **kwargs: Any) -> Any:
        """Turn the arguments' tangents into the outputs'."""
        raise NotImplementedError("a Function must define a static jvp method for forward mode")

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any, **kwargs: Any) -> Any:
        """Give `(outputs, out_dims)` for arguments that have `info.batch_size` along `in_dims`."""
        raise NotImplementedError("this Function has no vmap rule of its own")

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
        definition = custom.Definition(
            f"{cls.__name__}Backward",
            cls.forward,
            None if takes_context else cls.setup_context,
            cls.backward,
            cls.jvp,
            None if cls.vmap is Function.vmap else cls.vmap,
        )
        return custom.apply(definition, args)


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
