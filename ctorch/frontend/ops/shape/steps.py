"""Steps of a view that no kernel takes, such as those to the parts of complex numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ctorch.dispatch import OPS, Spec, dtype
from ctorch.frontend.autograd.history import View
from ctorch.frontend.calling.schema import ViewOperation
from ctorch.frontend.core.wrappers import handler_of

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def step_to(result: Tensor, op: ViewOperation, input: Tensor) -> View:
    """The history of `result`, which the view `op` makes of `input`."""
    # A view that changes nothing gives the step its place in the chain.
    step = input.permute(tuple(range(input.ndim)))._history
    assert isinstance(step, View)
    step.op, step.attributes, step.handle = op, (), result._handle
    return step


def copying_step(
    name: str,
    copy: Callable[[Tensor], Tensor],
    backward: Callable[[Tensor], Tensor],
    retype: Callable[[dtype], dtype],
) -> ViewOperation:
    """A step of a view that is always a stand-in, so that only gradients go through it."""
    op = ViewOperation(
        f"{name}(input)",
        lambda input: Spec.dense(input.shape, retype(input.dtype)),
        backward=lambda grad, source_shape: backward(grad),
        locate=lambda gradient: None,
        decomposition=copy,
        retype=retype,
    )
    del OPS[op.name]
    return op


def through_part(view: Callable[[Tensor], Tensor], input: Tensor) -> Tensor | None:
    """`view(input)`, if `input` is a wrapper that can take it of its part and need no stand-in."""
    handler = handler_of(input)
    return handler.view_of_part(input, view) if handler else None
