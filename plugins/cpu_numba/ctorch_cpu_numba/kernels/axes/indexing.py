"""Reading and writing at indices. An index out of range is left to the reference, which raises."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...codegen.simd import Combine
from ...codegen.tasks import planner
from ...codegen.values import Value, maximum, minimum, select
from ...runtime import recorder
from ...runtime.arrays import empty, is_negative
from ...runtime.launcher import Launch
from ..elementwise.pointwise import Layout, dense_copy, overlaps_itself
from ..loops.indexed import Action, Index, plan_check, plan_indexed
from ..loops.maps import plan_map
from ..loops.reduce import add_integers, larger_integer, smaller_integer
from ..loops.walks import Array, Operand, Shape, is_walkable

# NumPy copies whole rows at the speed of one thread, but is slow for each index and each sum.
FEWEST_INDICES, FEWEST_BYTES, FEWEST_SUMS = 8192, 4 << 20, 2048
FEWEST_GATHERED = 1024


_OF_REALS: dict[str, Combine] = {"sum": Value.__add__, "amax": maximum, "amin": minimum}
_OF_INTEGERS: dict[str, Combine] = {
    "sum": add_integers,
    "amax": larger_integer,
    "amin": smaller_integer,
}


def _combiner(array: Array, reduce: str) -> Combine | None:
    table = {"f": _OF_REALS, "i": _OF_INTEGERS}.get(array.dtype.kind, {})
    return table.get(reduce) if array.itemsize >= 4 else None


def _is_small(indices: int, nbytes: int) -> bool:
    return indices < FEWEST_INDICES and nbytes < FEWEST_BYTES and not recorder.is_on()


def index(input: Array, indices: list[Array]) -> Any:
    shape = indices[0].shape + input.shape[len(indices) :]
    if _is_small(indices[0].size, prod(shape) * input.itemsize):
        return NotImplemented
    return _read(Action(wraps=True), shape, input, indices, _leading(input, indices))


def index_select(input: Array, index: Array, dim: int) -> Any:
    shape = (*input.shape[:dim], len(index), *input.shape[dim + 1 :])
    if _is_small(prod(shape[: dim + 1]), prod(shape) * input.itemsize):
        return NotImplemented
    return _read(Action(), shape, input, [index], _Axes(_but(input, dim), dim, dim))


def gather(input: Array, index: Array, dim: int) -> Any:
    if index.size < FEWEST_GATHERED and not recorder.is_on():
        return NotImplemented
    return _read(Action(), index.shape, input, [index], _Axes(_but(input, dim), dim, 0))


def along_rows(matrix: Array, index: Array) -> Any:
    """Return `gather(matrix, index, 1)`, however small that is."""
    return _read(Action(), index.shape, matrix, [index], _Axes((0, None), 1, 0))


def index_put_(target: Array, values: Array, indices: list[Array], accumulate: bool) -> Any:
    shape = indices[0].shape + target.shape[len(indices) :]
    has_many_sums = accumulate and prod(shape) >= FEWEST_SUMS
    if not has_many_sums and _is_small(indices[0].size, prod(shape) * target.itemsize):
        return NotImplemented
    combine = _combiner(target, "sum") if accumulate else None
    if (accumulate and not combine) or values.dtype != target.dtype or not target.flags.writeable:
        return NotImplemented
    if any(np.may_share_memory(target, each) for each in (values, *indices)):
        return NotImplemented
    action, axes = Action(True, combine, wraps=True), _leading(target, indices)
    return _run(action, shape, values, target, indices, axes)


def scatter(input: Array, index: Array, src: Array, dim: int) -> Any:
    return _scatter(input, index, src, dim, [None])


def scatter_add(input: Array, index: Array, src: Array, dim: int) -> Any:
    combine = _combiner(input, "sum")
    return _scatter(input, index, src, dim, [combine]) if combine else NotImplemented


def scatter_extreme(
    input: Array, index: Array, src: Array, dim: int, largest: bool, include_self: bool
) -> Any:
    combine = _combiner(input, "amax" if largest else "amin")
    # Where the input does not count, any one of the elements that arrive first takes its place.
    passes = [combine] if include_self else [None, combine]
    return _scatter(input, index, src, dim, passes) if combine else NotImplemented


def _scatter(
    input: Array, index: Array, src: Array, dim: int, passes: Sequence[Combine | None]
) -> Any:
    if index.size + input.size < FEWEST_GATHERED and not recorder.is_on():
        return NotImplemented
    out = dense_copy(input)
    axes = _Axes(_but(input, dim), dim, 0)
    for each in passes:
        if _run(Action(True, each), index.shape, src, out, [index], axes) is NotImplemented:
            return NotImplemented
    return out


def require(condition: Array, message: str) -> Any:
    """Only a plan gains from this: it goes to Python, which raises, only if the check fails."""
    if not recorder.is_on():
        return NotImplemented
    verdict = empty(1, np.int64)
    plan_map(_verdict, (), [Operand(1, ())], [Operand(8, ())])(condition, verdict)
    return NotImplemented if is_negative(verdict) else ()


def _verdict(holds: Value) -> Value:
    return select(holds.equals(0), -1.0, 0.0)


class _Axes(NamedTuple):
    """This tells how the loop's axes lead through the indexed array and the indices."""

    along: tuple[int | None, ...]  # for each of the loop's, the indexed array's own, if it has one
    first_indexed: int  # the axis of the indexed array that the first index is for
    first_of_indices: int  # the axis of the loop at which the indices' axes start


def _but(array: Array, dim: int) -> tuple[int | None, ...]:
    return tuple([None if axis == dim else axis for axis in range(array.ndim)])


def _leading(array: Array, indices: Sequence[Array]) -> _Axes:
    return _Axes((*[None] * indices[0].ndim, *range(len(indices), array.ndim)), 0, 0)


def _read(action: Action, shape: Shape, input: Array, indices: list[Array], axes: _Axes) -> Any:
    out = empty(shape, input.dtype)
    return out if _run(action, shape, out, input, indices, axes) is None else NotImplemented


def _run(
    action: Action, shape: Shape, plain: Array, indexed: Array, indices: list[Array], axes: _Axes
) -> Any:
    """Run the loop and return None, or else change nothing and return NotImplemented."""
    layouts = [(each.dtype, each.shape, each.strides) for each in (plain, indexed, *indices)]
    plan = _plan(action, shape, axes, *layouts)
    if plan is None:
        return NotImplemented
    checks, launch = plan
    for check, positions in zip(checks, indices, strict=True):
        if not check(positions):
            return NotImplemented
    return launch(plain, indexed, *indices)


@planner
def _plan(
    action: Action, shape: Shape, axes: _Axes, plain: Layout, indexed: Layout, *indices: Layout
) -> tuple[list[Callable[[Array], bool]], Launch] | None:
    dtype, sizes, strides = indexed
    if 0 in shape or dtype.itemsize > 8 or any(each[0] != np.int64 for each in indices):
        return None
    if not all(is_walkable(each[0].itemsize, *each[2]) for each in (plain, indexed, *indices)):
        return None
    if action.writes and overlaps_itself(sizes, strides, dtype.itemsize):
        return None

    def spread(layout: Layout, first: int) -> Shape:
        own = [stride * (size > 1) for size, stride in zip(*layout[1:], strict=True)]
        return (*[0] * first, *own, *[0] * (len(shape) - first - len(own)))

    described = [
        Index(spread(each, axes.first_of_indices), sizes[axis], strides[axis])
        for axis, each in enumerate(indices, axes.first_indexed)
    ]
    operand = Operand(dtype.itemsize, spread(plain, len(shape) - len(plain[1])))
    steps = tuple(0 if axis is None else strides[axis] for axis in axes.along)
    checks = [plan_check(shape, each, action.wraps) for each in described]
    return checks, plan_indexed(action, shape, operand, steps, described)


KERNELS: dict[str, Callable[..., Any]] = {
    "index": index,
    "index_select": index_select,
    "gather": gather,
    "index_put_": index_put_,
    "scatter": scatter,
    "require": require,
    "scatter_add": scatter_add,
    "scatter_extreme": scatter_extreme,
}
