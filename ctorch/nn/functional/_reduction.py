"""What every loss does: check its arguments, and reduce its elements as asked."""

from __future__ import annotations

import warnings

from ctorch.frontend.core.modes import capturing
from ctorch.frontend.tensor import Tensor


def check_tensors(caller: str, input: object, target: object) -> None:
    if not (isinstance(input, Tensor) and isinstance(target, Tensor)):
        raise TypeError(
            f"{caller}: the input and the target must be tensors, got {type(input).__name__} and "
            f"{type(target).__name__}; convert with ctorch.tensor()"
        )


def chosen_reduction(
    caller: str, reduction: str, size_average: bool | None = None, reduce: bool | None = None
) -> str:
    """`reduction`, checked; or what the two flags that it replaced ask for."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce in (False,) else "sum" if size_average in (False,) else "mean"
        message = f"{caller}: size_average and reduce are outdated; pass reduction={reduction!r}"
        warnings.warn(message, stacklevel=3)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{caller}: reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """The losses, their sum or their mean. With `weights`, the mean divides by the sum of those."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    return losses.mean() if weights is None else losses.sum() / weights.sum()


def can_check(tensor: Tensor) -> bool:
    """Whether the values of `tensor` may be read to check them: not on meta, nor in a capture."""
    return tensor._key.backend.holds_values and not capturing.get()
