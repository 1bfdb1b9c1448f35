"""Autocast's copy of a frozen weight is made again for the gradient, rather than kept until then.

In fine-tuning nearly all weights are frozen, and their copies would outweigh the activations.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from ctorch.dispatch import Handle, dtype
from ctorch.frontend.autograd.graph import Dropped, Node, Output
from ctorch.frontend.autograd.history import View

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Copies: TypeAlias = "list[tuple[Tensor, Tensor]]"


def frozen_copies(given: Sequence[Any], cast: Sequence[Any]) -> Copies:
    """Each frozen parameter, or view of one, among the `given` operands, with its copy.

    A trained one counts too if the input needs no gradient, which is what would read the copy.
    """
    return [
        (each, copy)
        for each, copy in zip(given, cast, strict=True)
        if copy is not each
        and _is_parameter(each)
        and not (each.requires_grad and given[0].requires_grad)
    ]


def dropping(copies: Copies, result: Any) -> Any:
    """Return an op's `result`, whose node no longer holds the copies."""
    node = (result[0] if type(result) is tuple else result)._history
    if not isinstance(node, Node):
        return result
    for saved in (node.source if type(node) is Output else node).saved_values():
        for weight, copy in copies:
            if saved.handle is copy._handle:
                saved.move_to(weight)  # so that a write to the weight is noticed
                saved.handle = Dropped(partial(_cast, weight.detach(), copy.dtype))
    return result


def _is_parameter(operand: Any) -> bool:
    history = getattr(operand, "_history", None)
    base = history.base if type(history) is View else operand
    return hasattr(base, "_is_param")


def _cast(weight: Tensor, element: dtype) -> Handle:
    return weight.to(element)._handle
