"""Backward passes, and gradients written in C. The header documents each function."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from typing import Any

import ctorch
from ctorch._capi.boundary import (
    CallbackError,
    Out,
    Pointer,
    array_at,
    c,
    exported,
    give,
    held,
    new_handle,
    not_null,
    number_of,
    owned,
    tensors_at,
)
from ctorch.frontend.autograd import differentiate
from ctorch.frontend.calling.custom import FunctionCtx
from ctorch.frontend.tensor import Tensor


@exported
def set_grad_enabled(enabled: bool, earlier: Pointer) -> None:
    if earlier:
        earlier[0] = ctorch.is_grad_enabled()
    ctorch.set_grad_enabled(enabled)


@exported
def tensor_set_requires_grad(tensor: Tensor, requires_grad: bool) -> None:
    tensor.requires_grad_(requires_grad)


@exported
def tensor_requires_grad(tensor: Tensor, requires_grad: Out) -> None:
    requires_grad[0] = tensor.requires_grad


@exported
def tensor_grad(tensor: Tensor, grad: Out) -> None:
    grad[0] = new_handle(tensor.grad)


@exported
def backward(output: Tensor, seed: Tensor | None, flags: int) -> None:
    output.backward(seed, *_retain_and_create(flags))


@exported
def grad(
    output: Tensor, seed: Tensor | None, flags: int, inputs: Pointer, count: int, grads: Pointer
) -> None:
    sources, places = tensors_at(inputs, count, "inputs"), array_at(grads, count, "grads")
    retain, create = _retain_and_create(flags)
    give(places, differentiate.grad(output, sources, seed, retain, create, allow_unused=True))


@exported
def custom_vjp(
    forward: Pointer,
    backward: Pointer,
    user: Pointer,
    release_user: Pointer,
    inputs: Pointer,
    input_count: int,
    outputs: Pointer,
    output_count: int,
) -> None:
    callbacks = _Callbacks(forward, backward, user, output_count)
    if release_user:
        weakref.finalize(callbacks, release_user, user).atexit = False
    not_null(forward, "forward")
    not_null(backward, "backward")
    sources = tensors_at(inputs, input_count, "inputs")
    places = array_at(outputs, output_count, "outputs")
    give(places, ctorch.custom_vjp(sources, callbacks.forward, callbacks.backward))


class _Callbacks:
    """A custom gradient's C functions. It lives as long as the graph's node does."""

    def __init__(self, forward: Pointer, backward: Pointer, user: Pointer, outputs: int) -> None:
        self._functions = {"forward": forward, "backward": backward}
        self._user, self._output_count = user, outputs

    def forward(self, context: FunctionCtx, *inputs: Tensor) -> tuple[Tensor | None, ...]:
        outputs = self._run("forward", [inputs], self._output_count)
        for index, output in enumerate(outputs):
            if output is None:
                raise CallbackError(f"the forward callback left outputs[{index}] NULL")
        context.save_for_backward(*inputs, *outputs)
        return outputs

    def backward(self, context: FunctionCtx, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = context.saved_tensors, context.input_count
        return self._run("backward", [saved[:count], saved[count:], grads], count)

    def _run(self, name: str, groups: Sequence[Sequence[Any]], count: int) -> tuple[Any, ...]:
        lent = [[new_handle(each) for each in group] for group in groups]
        results = c.ffi.new("ctorch_tensor *[]", count)
        earlier = c.ffi.string(c.lib.ctorch_last_error())
        c.lib.ctorch_set_last_error(b"")
        try:
            # Under its own switch, so that the callback cannot change the caller's.
            with ctorch.set_grad_enabled(ctorch.is_grad_enabled()):
                status = self._functions[name](self._user, *lent, results)
            if status != c.lib.CTORCH_OK:
                message = os.fsdecode(c.ffi.string(c.lib.ctorch_last_error())) or "no message"
                raise CallbackError(f"the {name} callback returned status {status}: {message}")
            c.lib.ctorch_set_last_error(earlier)
            subject = f"a result of the {name} callback"
            return tuple(held(Tensor, each, subject) if each else None for each in results)
        finally:
            for handle in [*results, *(each for group in lent for each in group)]:
                if isinstance(owned.get(number_of(handle)), Tensor):
                    del owned[number_of(handle)]


def _retain_and_create(flags: int) -> tuple[bool, bool]:
    if flags & ~(c.lib.CTORCH_RETAIN_GRAPH | c.lib.CTORCH_CREATE_GRAPH):
        raise ValueError(f"`flags` is {flags}, which has unknown bits")
    return flags != 0, bool(flags & c.lib.CTORCH_CREATE_GRAPH)
