"""A pointwise formula that a product or a convolution applies while its result is in the cache."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from ...codegen.simd import ELEMENTS, Mask, Simd
from ...codegen.tasks import Size, Task, planner
from ...codegen.values import Index, Pointer, Value
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..loops.maps import Formula, as_tuple, plan_map
from ..loops.walks import Access, Array, DType, Operand, Shape

# The axes of a result, slowest first, as its blocks, their lines, and the lines' elements.
Nesting: TypeAlias = tuple[Shape, Shape, Shape]


class Epilogue(NamedTuple):
    """`outputs = formula(result, *inputs)`, on vectors, as in `maps.plan_map`.

    The outputs have the result's shape, and the inputs broadcast to it.
    """

    formula: Formula
    inputs: Sequence[Array]
    outputs: Sequence[Array]


class Recipe(NamedTuple):
    """What is compiled in about an epilogue."""

    formula: Formula
    outputs: tuple[Access, ...]
    inputs: tuple[Access, ...]


class Ending(NamedTuple):
    """An epilogue for a planner: each operand's strides, in elements, between blocks and lines."""

    recipe: Recipe | None = None
    strides: tuple[tuple[Size, Size], ...] = ()


PLAIN = Ending()


class Result(NamedTuple):
    dtype: DType
    shape: Shape
    strides: Shape
    nesting: Nesting

    @classmethod
    def of(cls, dtype: DType, shape: Shape, nesting: Nesting | None = None) -> "Result":
        """Dense, in the order of the nesting. By default, its lines run along the last axis."""
        nesting = nesting or ((), tuple(range(len(shape) - 1)), (len(shape) - 1,))
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in reversed(sum(nesting, ())):
            strides[axis], step = step, step * shape[axis]
        return cls(dtype, shape, tuple(strides), nesting)

    def empty(self) -> Array:
        return empty(self.shape, self.dtype, self.strides)

    def steps(self, operand: Operand) -> Shape | None:
        """An operand's stride in elements at each level of the nesting, if it has just one."""
        steps = []
        for axes in self.nesting:
            long = [axis for axis in axes if self.shape[axis] > 1]
            for outer, inner in pairwise(long):
                if operand.strides[outer] != operand.strides[inner] * self.shape[inner]:
                    return None
            steps.append(operand.strides[long[-1]] // operand.itemsize if long else 1)
        return tuple(steps)


def produce(
    result: Result,
    plan: Callable[[Ending], Launch | None],
    operands: Sequence[Array | None],
    epilogue: Epilogue,
) -> Array:
    """Run a kernel with an epilogue, or else a map after it, and return the first output.

    `plan` gives a launch of (*operands, *outputs, *inputs), or None if it cannot take the ending.
    """
    formula, inputs, outputs = epilogue
    arrays = [*outputs, *(np.broadcast_to(each, result.shape) for each in inputs)]
    layouts = tuple(Operand(each.itemsize, each.strides) for each in arrays)
    # Unfinished sums wait in the first output, where they must not displace anything.
    is_apart = not any(
        np.may_share_memory(output, other)
        for output in outputs
        for other in (*operands, *(inputs if output is outputs[0] else ()))
        if other is not None
    )
    ending = _ending(result, formula, len(outputs), layouts) if is_apart else None
    if ending and (launch := plan(ending)):
        launch(*operands, *arrays)
    else:
        sums, launch = result.empty(), plan(PLAIN)
        assert launch is not None
        launch(*operands, sums)
        _plan_afterwards(result, formula, len(outputs), layouts)(sums, *inputs, *outputs)
    return outputs[0]


@planner
def _ending(
    result: Result, formula: Formula, outputs: int, layouts: tuple[Operand, ...]
) -> Ending | None:
    own, accesses, strides = Operand(result.dtype.itemsize, result.strides), [], []
    if (layouts[0].itemsize, result.steps(layouts[0])) != (own.itemsize, result.steps(own)):
        return None
    for layout in layouts:
        steps = result.steps(layout)
        if steps is None or steps[2] not in (0, 1) or layout.itemsize > max(own.itemsize, 4):
            return None
        accesses.append(Access(layout.itemsize, steps[2]))
        strides.append((steps[0], steps[1]))
    recipe = Recipe(formula, tuple(accesses[:outputs]), tuple(accesses[outputs:]))
    return Ending(recipe, tuple(strides))


@planner
def _plan_afterwards(
    result: Result, formula: Formula, outputs: int, layouts: tuple[Operand, ...]
) -> Launch:
    sums = Operand(result.dtype.itemsize, result.strides)
    return plan_map(formula, result.shape, [sums, *layouts[outputs:]], layouts[:outputs])


class Finisher:
    """Takes a task's last operands, and writes finished vectors to them, while staging."""

    def __init__(
        self, task: Task, simd: Simd, recipe: Recipe | None, strides: Sequence[tuple[Value, Value]]
    ) -> None:
        self.simd, self.recipe, self.strides = simd, recipe, strides
        accesses = (*recipe.outputs, *recipe.inputs) if recipe else (Access(simd.stored_size, 1),)
        self.steps = [access.step or 0 for access in accesses]
        self.corners = [task.pointer(ELEMENTS[access.itemsize]) for access in accesses]
        self.out = self.corners[0]

    def write(
        self, place: Pointer, at: tuple[Index, Index, Index], sums: Value, mask: Mask
    ) -> None:
        """`place` is in `out`, and `at` is the same as a block, a line and an element."""
        if self.simd.half:  # A formula takes the half types as bits.
            sums, place = self.simd.stored.narrow(sums), place.bits
        if self.recipe is None:
            self.simd.store(place, sums, mask)
            return
        outputs, places = len(self.recipe.outputs), [place, *self.places(at)]
        sources = zip(places[outputs:], self.steps[outputs:], strict=True)
        given = [self.simd.load(source, mask, step) for source, step in sources]
        given = [each.to(self.simd.element) if each.is_real else each for each in given]
        results = as_tuple(self.recipe.formula(sums, *given))
        for target, value in zip(places[:outputs], results, strict=True):
            self.simd.store(target, value, mask)

    def places(self, at: tuple[Index, Index, Index]) -> list[Pointer]:
        """Where an element is in each operand but the first."""
        parts = zip(self.corners[1:], self.strides[1:], self.steps[1:], strict=True)
        return [
            corner + block * at[0] + line * at[1] + at[2] * step
            for corner, (block, line), step in parts
        ]

    def streams(self, at: tuple[Index, Index, Index]) -> list[tuple[Pointer, Value]]:
        """The place and line pitch in each further operand that is worth fetching ahead."""
        parts = zip(self.places(at), self.strides[1:], self.steps[1:], strict=True)
        return [(place, line) for place, (_, line), step in parts if step]

    def rewrite(
        self,
        place: Pointer,
        at: tuple[Index, Index, Index],
        count: Value,
        source: Pointer | None = None,
    ) -> None:
        """Apply the formula to a run of finished sums, which is in `out` or else at `source`."""
        for offset, mask in self.simd.spans(count):
            sums = self.simd.load((source or place) + offset, mask)
            self.write(place + offset, (at[0], at[1], offset + at[2]), sums, mask)
