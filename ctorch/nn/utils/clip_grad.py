"""Limiting the size of gradients before an update."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from functools import reduce

from ctorch.dispatch.dtypes import accumulation_dtype, promote_types
from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.ops.creation import zeros
from ctorch.frontend.ops.pointwise.comparison import minimum
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(caller: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    # A weight that is listed twice is still clipped once.
    distinct = dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters)
    if not distinct and isinstance(parameters, Iterator):
        warnings.warn(f"{caller}: got no parameters; is the iterator used up?", stacklevel=4)
    return [each._grad for each in distinct if each._grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns it as it was.

    Only `error_if_nonfinite` makes it wait for the device. `foreach` is a speed hint.
    """
    grads, order = _gradients("clip_grad_norm_", parameters), float(norm_type)
    if not grads:
        return zeros(())
    norms = [grad.to(accumulation_dtype(grad.dtype)).norm(order) for grad in grads]
    total = stack([each.to(grads[0].device) for each in norms]).norm(order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"clip_grad_norm_: the gradients' norm is non-finite ({total.item()}), so it cannot be "
            "clipped. Lower the learning rate, or pass error_if_nonfinite=False"
        )
    factor = minimum(float(max_norm) / (total + 1e-6), 1.0)
    for grad in grads:
        grad.mul_(factor.to(grad.device))
    return total.to(reduce(promote_types, {grad.dtype for grad in grads}))


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Hold each element of the gradients within `clip_value` of 0. `foreach` is a speed hint."""
    for grad in _gradients("clip_grad_value_", parameters):
        grad.clamp_(-clip_value, clip_value)
