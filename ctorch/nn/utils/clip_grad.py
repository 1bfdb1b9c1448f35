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

__all__ = ["clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]


def _gradients(caller: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    # A weight that is listed twice is still clipped once.
    distinct = dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters)
    if not distinct and isinstance(parameters, Iterator):
        warnings.warn(f"{caller}: got no parameters; is the iterator used up?", stacklevel=4)
    return [each._grad for each in distinct if each._grad is not None]


def _joint_norm(caller: str, tensors: list[Tensor], order: float | str, checked: bool) -> Tensor:
    if not tensors:
        return zeros(())
    norms = [each.to(accumulation_dtype(each.dtype)).norm(float(order)) for each in tensors]
    total: Tensor = stack([each.to(tensors[0].device) for each in norms]).norm(float(order))
    if checked and not total.isfinite():
        raise RuntimeError(
            f"{caller}: the gradients' norm is non-finite ({total.item()}), so it cannot be "
            "clipped. Lower the learning rate, or pass error_if_nonfinite=False"
        )
    return total


def _in_dtype_of(tensors: list[Tensor], norm: Tensor) -> Tensor:
    dtypes = {each.dtype.to_real() for each in tensors or [norm]}
    return norm.to(reduce(promote_types, dtypes))


def _shrink(grads: list[Tensor], max_norm: float, total_norm: Tensor) -> None:
    factor = minimum(float(max_norm) / (total_norm + 1e-6), 1.0)
    for grad in grads:
        grad.mul_(factor.to(grad.device))


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients of `parameters` in place, so that their joint norm is at most `max_norm`.

    It returns the norm as it was. `norm_type` is the norm's order, which may be "inf". With
    `error_if_nonfinite`, a norm that is NaN or infinite raises; only that makes it wait for the
    device. `foreach` is a speed hint.
    """
    grads = _gradients("clip_grad_norm_", parameters)
    total = _joint_norm("clip_grad_norm_", grads, norm_type, error_if_nonfinite)
    _shrink(grads, max_norm, total)
    return _in_dtype_of(grads, total)


@no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Return the norm of all the elements of `tensors` together.

    The other arguments are those of `clip_grad_norm_`.
    """
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    return _in_dtype_of(
        listed, _joint_norm("get_total_norm", listed, norm_type, error_if_nonfinite)
    )


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """Scale gradients whose joint norm is `total_norm`, so that it is at most `max_norm`.

    It changes the gradients of `parameters` in place. `get_total_norm` of those gradients gives
    `total_norm`. `foreach` is a speed hint.
    """
    _shrink(_gradients("clip_grads_with_norm_", parameters), max_norm, total_norm)


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp the gradients of `parameters` to [-clip_value, clip_value], in place.

    `foreach` is a speed hint.
    """
    for grad in _gradients("clip_grad_value_", parameters):
        grad.clamp_(-clip_value, clip_value)
