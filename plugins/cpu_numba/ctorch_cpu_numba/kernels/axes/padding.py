"""Padding with an array's own edges, and its gradient, each in one pass over the rows."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ...codegen.control import loop
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, planner
from ...codegen.values import Pointer, Value
from ...runtime import recorder
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..loops.walks import Array, DType, Shape

Margins = tuple[tuple[int, int], ...]

SMALLEST = 4096  # elements
_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _kernel(folds: bool) -> Callable[..., Any]:
    def kernel(input: Array, margins: Margins, mode: str) -> Any:
        is_small = input.size < SMALLEST and not recorder.is_on()
        if is_small or not (input.size and input.flags.c_contiguous):
            return NotImplemented
        launch, shape = _plan(input.dtype, input.shape, margins, mode, folds)
        out = empty(shape, input.dtype)
        launch(*((out, input) if folds else (input, out)))
        return out

    return kernel


pad_edges, pad_edges_backward = _kernel(folds=False), _kernel(folds=True)


@planner
def _plan(
    dtype: DType, shape: Shape, margins: Margins, mode: str, folds: bool
) -> tuple[Launch, Shape]:
    outer, given = shape[: -len(margins)], np.array(shape[-len(margins) :])
    amounts = np.sum(margins, 1)
    small, large = (given - amounts, given) if folds else (given, given + amounts)
    (*down, width), (before, after) = small.tolist(), margins[-1]
    # The row of the small plane that each row of the large one shows, and likewise its columns.
    rows = np.arange(prod(down)).reshape(down or 1)
    rows = np.pad(rows, margins[:-1] or 0, _NUMPY_MODES[mode]).ravel()
    columns = np.pad(np.arange(width), margins[-1], _NUMPY_MODES[mode])
    places = np.r_[:before, before + width : len(columns)]
    simd = Simd.of(dtype)
    effort = Effort(prod(outer), prod(outer) * len(rows) * (width / 2 + 2 * len(places)))
    launch = pad_plane.bind(
        simd,
        folds,
        effort=effort,
        small=(prod(down), width),
        large=(len(rows), before + width + after),
        before=before,
        rows=rows,
        edges=(len(places), places, columns[places]),
    )
    return launch, (*outer, *(small if folds else large).tolist())


@Staged
def pad_plane(
    task: Task,
    simd: Simd,
    folds: bool,
    *,
    small: tuple[Value, Value],
    large: tuple[Value, Value],
    before: Value,
    rows: Pointer,
    edges: tuple[Value, Pointer, Pointer],
) -> None:
    """Fill one large plane from a small one, or with `folds` add it up into the small one."""
    inner, padded = task.pointers(simd.stored, 2)
    inner, padded = inner + task.unit * small[0] * small[1], padded + task.unit * prod(large)
    count, places, sources = edges
    if folds:
        for at, mask in simd.spans(small[0] * small[1]):
            simd.store(inner + at, simd.splat(0.0), mask)
    for row in loop(large[0]):
        short, long = inner + rows[row] * small[1], padded + row * large[1]
        for at, mask in simd.spans(small[1]):
            if folds:
                total = simd.load(short + at, mask) + simd.load(long + before + at, mask)
                simd.store(short + at, total, mask)
            else:
                simd.store(long + before + at, simd.load(short + at, mask), mask)
        for edge in loop(count):
            if folds:
                short[sources[edge]] += long[places[edge]]
            else:
                long[places[edge]] = short[sources[edge]]
