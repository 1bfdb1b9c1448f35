"""The one form of every kernel: a body of C that runs at each position of a shape.

Sizes, strides and numbers reach the kernel in a buffer of arguments, so its text depends only on
the body and the dtypes. The positions are shared among independent items, each of which takes a run
of the innermost axis. No item waits for another, so a dialect needs no barrier or local memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from math import prod
from string import Template
from typing import NamedTuple, TypeAlias

import numpy as np

from ctorch.dispatch.dtypes import dtype
from ctorch.dispatch.source import scalars
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.queue import Source, digest
from ctorch.dispatch.source.runtime import PLANS_KEPT, Runtime
from ctorch.dispatch.spec import Axis, Shape, merge_axes


class Counter(NamedTuple):
    """A position's coordinates times these strides, summed."""

    strides: Shape


# What the body sees under an operand's name: for a `Layout`, a pointer to the element at its
# position; for a `Counter` or an int, an `Index`; for a dtype, a number that each launch gives.
Operand: TypeAlias = Layout | Counter | int | dtype

_GRID = ("items", "runs", "run_length", "inner_size", "outer_rank")


class Loop:
    """A kernel with its arguments, for operands of given layouts, which broadcast to `shape`.

    `order` lists the dimensions from the outermost. `cost` is roughly how many elements the body
    works on. Call it with an array for each layout, and a number for each dtype.
    """

    def __init__(
        self,
        runtime: Runtime,
        label: str,
        body: str,
        shape: Shape,
        operands: dict[str, Operand],
        *,
        order: Sequence[int] | None = None,
        cost: int = 1,
    ) -> None:
        self._runtime = runtime
        self._number_dtypes = [each for each in operands.values() if isinstance(each, dtype)]
        kinds = tuple((name, *_kind(each)) for name, each in operands.items())
        self._source = _source(runtime, label, body, kinds)

        walkers = [each for each in operands.values() if isinstance(each, Layout | Counter)]
        strides = [
            each.broadcast_strides(shape) if isinstance(each, Layout) else each.strides
            for each in walkers
        ]
        dims = range(len(shape)) if order is None else order
        axes = merge_axes(Axis(shape[dim], tuple(each[dim] for each in strides)) for dim in dims)
        *outer, inner = axes or [Axis(1, (0,) * len(walkers))]
        run_length = max(runtime.dialect.run_length // max(cost, 1), 1)
        runs = -(-inner.size // run_length)
        self._count = runs * prod(axis.size for axis in outer)

        words = [self._count, runs, run_length, inner.size, len(outer)]
        words += [each for each in operands.values() if isinstance(each, int)]
        for walker, step in zip(walkers, inner.strides, strict=True):
            words += [walker.offset if isinstance(walker, Layout) else 0, step]
        words += [word for axis in reversed(outer) for word in (axis.size, *axis.strides)]
        self._words = np.array(words, runtime.dialect.index_dtype.numpy).tobytes()

    def __call__(self, *arrays: SourceArray, numbers: Sequence[float] = ()) -> None:
        if not self._count:
            return
        words = self._words
        if numbers:
            words = b"".join([*map(scalars.packed, numbers, self._number_dtypes), words])
        arguments = self._runtime.constant(words)
        buffers = [arguments.buffer, *[each.block.buffer for each in arrays]]
        self._runtime.queue.launch(self._source, self._count, buffers)


def _kind(operand: Operand) -> tuple[type, dtype | None]:
    if isinstance(operand, Layout):
        return Layout, operand.dtype
    return type(operand), operand if isinstance(operand, dtype) else None


@lru_cache(PLANS_KEPT)
def _source(
    runtime: Runtime, label: str, body: str, kinds: tuple[tuple[str, type, dtype | None], ...]
) -> Source:
    """The kernel that reads its arguments in the order in which `Loop` writes them."""
    words_a_number = scalars.NUMBER_BYTES // runtime.dialect.index_dtype.itemsize
    numbers = [(name, element) for name, kind, element in kinds if kind is dtype and element]
    walkers = [(name, element) for name, kind, element in kinds if kind in (Layout, Counter)]
    sizes = [name for name, kind, _ in kinds if issubclass(kind, int)]
    first_word = len(numbers) * words_a_number
    words = (f"arguments[{place}]" for place in count(first_word))

    setup = [f"const Index {name} = {next(words)};" for name in (*_GRID, *sizes)]
    for place, (name, element) in enumerate(numbers):
        held = scalars.computed_type(element)
        value = f"*(DEVICE const {held} *)(arguments + {place * words_a_number})"
        setup.append(f"const {held} {name} = {scalars.rounded(value, element)};")
    parameters, outer_steps, located = ["DEVICE const Index *arguments"], [], []
    for place, (name, pointee) in enumerate(walkers, 1):
        setup.append(f"Index {name}_start = {next(words)}, {name}_step = {next(words)};")
        outer_steps.append(f"{name}_start += rest % axis[0] * axis[{place}];")
        position = f"{name}_start + along * {name}_step"
        if pointee is None:
            located.append(f"const Index {name} = {position};")
        else:
            pointer = f"DEVICE {scalars.STORED_TYPES[pointee]} *"
            parameters.append(f"{pointer}{name}_buffer")
            located.append(f"{pointer}const {name} = {name}_buffer + ({position});")

    lines = [
        f"{{ if (item < arguments[{first_word}]) {{",
        *setup,
        f"DEVICE const Index *axis = &{next(words)};",
        "for (Index rest = item / runs, left = outer_rank; left; --left) {",
        *outer_steps,
        f"rest /= axis[0]; axis += {1 + len(walkers)};",
        "}",
        "const Index run_start = item % runs * run_length, run_end = run_start + run_length;",
        "const Index run_stop = run_end < inner_size ? run_end : inner_size;",
        "for (Index along = run_start; along < run_stop; ++along) {",
        *located,
        f"{{\n{body}\n}}",
        "} } }",
    ]
    parts = {
        "parameters": ", ".join(parameters),
        "body": "\n".join(lines),
        "count": f"arguments[{first_word}]",
    }
    template = Template(runtime.dialect.kernel)
    name = f"{label}_{digest(template.substitute(parts, name=label))}"
    return Source(name, template.substitute(parts, name=name))
