"""A choice between two functions by a tensor, also where that tensor cannot be read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ctorch.dispatch.op import VIEWS
from ctorch.frontend.calling.interceptors import intercepting
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.handles import VersionCounter
from ctorch.frontend.core.modes import is_exporting
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.wrappers import is_batched
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.tensor import Tensor


def cond(
    pred: Tensor | float,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] = (),
) -> Any:
    """`true_fn(*operands)` if `pred`, a number or a tensor of one element, else `false_fn`'s.

    A compiled function reads `pred`, and runs one branch. In an export or a `vmap` over `pred`,
    both run and `where` picks the result. They must then give tensors of the same shapes and
    dtypes, draw no random numbers, and write to no tensor that they did not make.
    """
    if not (callable(true_fn) and callable(false_fn) and isinstance(operands, tuple | list)):
        raise RuntimeError("cond: expected two functions, and a tuple or list of their operands")
    if isinstance(pred, Tensor):
        if pred.numel() != 1:
            raise RuntimeError(
                f"cond: pred must have one element, got {list(pred.shape)}; use any() or all()"
            )
        if is_exporting() or is_batched(pred):
            return _picked(pred.reshape(()).bool(), true_fn, false_fn, operands)
    return true_fn(*operands) if pred else false_fn(*operands)


def _picked(
    pred: Tensor, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    with intercepting(partial(_refuse_outside_writes, {})):
        firsts, structure = containers.tree_flatten(true_fn(*operands))
        seconds, other_structure = containers.tree_flatten(false_fn(*operands))
    kinds, other_kinds = [*map(_kind, firsts)], [*map(_kind, seconds)]
    if structure != other_structure or kinds != other_kinds:
        raise RuntimeError(
            "cond: both branches run here, so their results must be alike and nested alike; got "
            f"{kinds} and {other_kinds}"
        )
    results = [
        where(pred, first, second) if isinstance(first, Tensor) else first
        for first, second in zip(firsts, seconds, strict=True)
    ]
    return structure.unflatten(results)


def _kind(result: Any) -> Any:
    return (list(result.shape), result.dtype) if isinstance(result, Tensor) else result


def _refuse_outside_writes(
    made: dict[int, VersionCounter],
    op: Operation,
    arguments: tuple[Any, ...],
    proceed: Callable[..., Any],
) -> Any:
    """An interceptor. `made` has the counters of the memory that the branches made, by their id."""
    if not _counters([arguments[place] for place in op.mutated]).keys() <= made.keys():
        raise RuntimeError(
            "cond: both branches run here, so neither may write to a tensor from outside or draw "
            "random numbers; write to a clone(), and draw before the call"
        )
    result = proceed()
    if op.name not in VIEWS:
        made.update(_counters(result))
    return result


def _counters(values: Any) -> dict[int, VersionCounter]:
    tensors = (each for each in containers.tree_iter(values) if isinstance(each, Tensor))
    return {id(each._version_counter): each._version_counter for each in tensors}
