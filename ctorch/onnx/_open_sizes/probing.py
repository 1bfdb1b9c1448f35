"""Choosing the sizes at which to lower a model. Their number is linear in that of the axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import NamedTuple

from ctorch.onnx._graph import ExportError, Graph
from ctorch.onnx._open_sizes.matching import Mismatch, Twin
from ctorch.onnx._open_sizes.solving import Sizes, Solver
from ctorch.onnx._open_sizes.watching import Tests, watching

_LARGEST = 1 << 28
# Each is tried only once the one before has passed, since a loop over the size would be slow.
_DISTANCES = (1 << 10, 1 << 15, 1 << 20, 1 << 24)
_MIXTURES = 8


class Axis(NamedTuple):
    """An open size: its label, its value in the example, and each (input, dim) that has it.

    It need only work from `least` to `most`. An optional one is fixed if the model insists.
    """

    label: str
    size: int
    places: list[tuple[int, int]]
    least: int = 1
    most: int | None = None
    is_optional: bool = False


class Probes:
    """`graph` is the example's, and `twins` holds one like it for all sizes that were accepted.

    A model may refuse sizes, as it does a sequence beyond its context. `axes` then tell the bounds.
    """

    def __init__(self, lowered: Callable[[Sizes], Graph], axes: Sequence[Axis]) -> None:
        self._lowered, self.axes = lowered, list(axes)
        self._example = tuple(axis.size for axis in axes)
        self._tests: dict[Sizes, Tests] = {}
        if axes:
            with watching() as seen:
                self.graph = lowered(self._example)
            thresholds, self._tests[self._example] = seen.thresholds, seen.tests
        else:
            self.graph, thresholds = lowered(()), set()
        self.twins = {self._example: Twin(self.graph, self.graph)}
        self._failures: dict[Sizes, Exception] = {}
        self._steps = {at: step for at in range(len(axes)) if (step := self._step_of(at))}
        for at, step in self._steps.items():
            size, least, most = axes[at].size, axes[at].least, axes[at].most or 0
            near = [1, 2, 3, step, 2 * step, size // 2, size - 1, size + 1, 2 * size + 3, least]
            self._try_along(at, [*near, size - step, size + 2 * step, size + 5 * step])
            self._climb(at)
            self._try_along(at, [most, *thresholds, *(each + 1 for each in thresholds)])
        self._try_together()
        if self._steps:
            lowest = tuple(self._accepted_along(at)[0] for at in range(len(axes)))
            Solver(self._tests_at, self._steps, lowest).flip_tests(self._example)
        self.axes = [self._bounded(at) for at in range(len(axes))]

    def try_neighbours(self, count: int) -> None:
        """Try the `count` sizes on either side of the example, along every axis."""
        for at, step in self._steps.items():
            size = self._example[at]
            above = range(size, size + count * step + 1, step)
            is_bounded = (self.axes[at].most or _LARGEST) < above[-1]
            self._try_along(at, range(size, size - count * step, -step) if is_bounded else above)

    def refusal(self, reason: object, sizes: Sizes | None = None) -> ExportError:
        """The error for a model whose graph does not carry over to other sizes."""
        tried = ", ".join(f"{x.label} = {n}" for x, n in zip(self.axes, sizes or (), strict=False))
        return ExportError(
            f"export: the size cannot be left open, because {f'with {tried}, ' if tried else ''}"
            f"{reason}. Avoid loops and branches on that size, limit it with "
            "ctorch.export.Dim(min=, max=) in dynamic_shapes, or export with fixed shapes"
        )

    def _moved(self, at: int, size: int, others: Sizes | None = None) -> Sizes:
        others = others or self._example
        return (*others[:at], size, *others[at + 1 :])

    def _tests_at(self, sizes: Sizes) -> Tests | None:
        """What the model's code compares at these sizes, or None if it does not accept them."""
        if sizes not in self._tests:
            if not self._accepts(sizes):
                return None
            with watching() as seen:  # which is too slow for every probe
                self._lowered(sizes)
            self._tests[sizes] = seen.tests
        return self._tests[sizes]

    def _accepts(self, sizes: Sizes) -> bool:
        if sizes in self.twins or sizes in self._failures:
            return sizes in self.twins
        limits = zip(self.axes, sizes, strict=True)
        if not all(axis.least <= size <= (axis.most or _LARGEST) for axis, size in limits):
            return False
        try:
            graph = self._lowered(sizes)
        except ExportError:
            raise
        except Exception as error:
            self._failures[sizes] = error.with_traceback(None)
            return False
        try:
            self.twins[sizes] = Twin(self.graph, graph)
        except Mismatch as error:
            # A crop may leave nothing of a small input, and empty tensors are lowered otherwise.
            if _count_empty(graph) <= _count_empty(self.graph):
                raise self.refusal(error, sizes) from None
            self._failures[sizes] = error
        return sizes in self.twins

    def _try_along(self, at: int, sizes: Iterable[int]) -> None:
        for size in sorted(sizes):
            self._accepts(self._moved(at, size))

    def _step_of(self, at: int) -> int | None:
        """The least distance to another size that works. A U-Net may need multiples of 16."""
        label, size = self.axes[at].label, self.axes[at].size
        divisors = [each for each in range(1, min(size, 1024) + 1) if size % each == 0]
        for step in sorted({*divisors, 2, 4, 8, 16, 32, 64}):
            if any(self._accepts(self._moved(at, size + each)) for each in (step, -step)):
                return step
        if self.axes[at].is_optional or self.axes[at].least == self.axes[at].most:
            return None
        failure = self._failures.get(self._moved(at, size + 1))
        raise ExportError(
            f"export: {label} cannot be left open, because the model fails on sizes other than "
            f"{size}: {failure}. Axes that must be equal need the same label in dynamic_axes"
        ) from failure

    def _climb(self, at: int) -> None:
        """Try ever larger sizes, up to the largest that the model accepts."""
        good = self._example[at]
        for distance in _DISTANCES:
            size = self._beyond_example(at, distance)
            if not self._accepts(self._moved(at, size)):
                if self._is_refused(self._moved(at, size)):
                    self._edge(at, good, size)
                elif self._moved(at, size) in self._failures:  # placeholders take address space
                    while distance > 1 and size > good and not self._accepts(self._moved(at, size)):
                        distance //= 2
                        size = self._beyond_example(at, distance)
                return
            good = size

    def _beyond_example(self, at: int, distance: int) -> int:
        step = self._steps[at]
        return self._example[at] + step * (distance >> (step.bit_length() - 1) or 1)

    def _is_refused(self, sizes: Sizes) -> bool:
        failure = self._failures.get(sizes)
        return failure is not None and "MemoryError" not in type(failure).__name__

    def _edge(self, at: int, good: int, bad: int) -> int:
        """Bisect, and give the refused size that lies next to an accepted one."""
        step = self._steps[at]
        while steps := int((bad - good) / step / 2):
            middle = good + steps * step
            good, bad = (middle, bad) if self._accepts(self._moved(at, middle)) else (good, middle)
        return bad

    def _try_together(self) -> None:
        """Move all axes at once: to 1, to one size, and at random."""
        if len(self._steps) < 2:
            return
        axes, random = range(len(self.axes)), Random(0)
        for size in 1, max(self._example):
            self._accepts(tuple(size if at in self._steps else self._example[at] for at in axes))
        along = [self._accepted_along(at) for at in axes]
        near = [[n for n in along[at] if n <= 2 * self._example[at] + 128] for at in axes]
        for _ in range(_MIXTURES):
            self._accepts(tuple(map(random.choice, near)))
        self._accepts(tuple(max(n for n in each if n < 4096 or n == each[0]) for each in along))

    def _accepted_along(self, at: int) -> list[int]:
        return sorted(each[at] for each in self.twins if each == self._moved(at, each[at]))

    def _bounded(self, at: int) -> Axis:
        """The axis, without the sizes at which its graph is not known to be the model's."""
        axis = self.axes[at]
        if at not in self._steps:
            return axis._replace(least=axis.size, most=axis.size)
        accepted = [each[at] for each in self.twins]
        failed = [each for each in self._failures if each == self._moved(at, each[at])]
        if emptied := [x[at] for x in failed if isinstance(self._failures[x], Mismatch)]:
            if max(emptied) > axis.size:
                sizes = self._moved(at, max(emptied))
                raise self.refusal(self._failures[sizes], sizes)
            axis = axis._replace(least=self._edge(at, axis.size, max(emptied)) + 1)
        if beyond := [x[at] for x in failed if x[at] > max(accepted) and self._is_refused(x)]:
            # The limit may be on several sizes together, such as their sum.
            extremes = [tuple(map(pick, zip(*self.twins, strict=True))) for pick in (min, max)]
            if not any(self._accepts(self._moved(at, min(beyond), each)) for each in extremes):
                axis = axis._replace(most=min(beyond) - 1)
        return axis


def _count_empty(graph: Graph) -> int:
    return sum(0 in shape for shape in graph.shapes.values())
