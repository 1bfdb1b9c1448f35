"""The sequences of ops that a function has called, as a tree whose paths share their beginnings."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

from ctorch.dispatch.registry import Key
from ctorch.plan._ir import Node, Steps, Value, values_in
from ctorch.plan._program import Program
from ctorch.plan.deferred._failures import Hazard

MOST_TAPES = 64


class Step:
    """An op, or with no `node` the first use of an `input`, after the steps that lead to it.

    In `node` a value stands for a tensor, whose contents later steps may overwrite. `results` has
    each result's value and key. A view's result is `views` of `root`.
    """

    __slots__ = (
        *("parent", "token", "children", "tapes", "passes", "input", "layout", "guess"),
        *("node", "results", "root", "views", "written", "numbers", "hazard"),
    )

    input: Value

    def __init__(self, parent: Step | None, token: Hashable) -> None:
        self.parent, self.token = parent, token
        self.children: dict[Hashable, Step] = {}
        self.tapes: dict[Hashable, Tape] = {}  # those that end here
        # The child that last took an input, and that input's very `layout`. It saves a look-up.
        self.guess: Any = None
        self.layout: object = None
        self.passes: dict[Hashable, Any] = {}  # the backward passes that start here
        self.node: Node | None = None
        self.results: Sequence[tuple[Value, Key] | None] = ()
        self.root: Value | None = None
        self.views: Steps = ()
        self.written: tuple[Value, ...] = ()  # the owners of the memory that it writes to
        self.numbers: tuple[int, ...] = ()  # the arguments that may differ from call to call
        self.hazard: Hazard | None = None

    def path(self) -> list[Step]:
        """The steps from the first to this one."""
        steps, step = [], self
        while step.parent is not None:
            steps.append(step)
            step = step.parent
        return steps[::-1]


class Tape:
    """The steps up to `last`, of whose results only `kept` are needed afterwards."""

    def __init__(
        self, last: Step, kept: tuple[Value, ...], has_gradients: bool, numbers: list[Any]
    ) -> None:
        self.last, self.kept, self.has_gradients = last, kept, has_gradients
        self.numbers = numbers  # as they were at first
        self.varying: list[int] = []  # the positions of those that have changed since
        self.fixed = list(range(len(numbers)))
        self.runs = 0
        self.compiled: CompiledTape | None = None

    @cached_property
    def bytes_per_op(self) -> int:
        """How much an op reads and writes, on average. A view touches nothing."""
        steps = [(step.node, step.views) for step in self.last.path() if step.node]
        nodes = [node for node, views in steps if not views]
        touched = (each for node in nodes for each in (*node.operands, *values_in(node.results)))
        return sum(each.nbytes for each in touched) // len(steps)

    def note_numbers(self, numbers: list[Any]) -> None:
        """Turn the numbers that differ from the first run's into inputs."""
        first = self.numbers
        if changed := {at for at in self.fixed if numbers[at] != first[at]}:
            self.varying = sorted({*self.varying, *changed})
            self.fixed = [at for at in self.fixed if at not in changed]
            self.compiled = None


class CompiledTape:
    """A tape's `program`. It takes the `inputs` among the tape's own and its `numbers`."""

    def __init__(self, program: Program, inputs: list[int], numbers: list[tuple[int, Key]]) -> None:
        self.program, self.inputs, self.numbers = program, inputs, numbers


class Tapes:
    """The tree of one function, which holds the tapes that ran most recently."""

    def __init__(self) -> None:
        self.start = Step(None, None)
        self._recent: OrderedDict[Tape, Hashable] = OrderedDict()

    def ending_at(
        self,
        last: Step,
        kept: tuple[Value, ...],
        has_gradients: bool,
        settings: Hashable,
        numbers: list[Any],
    ) -> Tape:
        """The tape of a segment that has ended. `settings` is what else its program depends on."""
        token = frozenset(kept), has_gradients, settings
        tape = last.tapes.get(token)
        if tape is None:
            tape = last.tapes[token] = Tape(last, kept, has_gradients, numbers)
            self._recent[tape] = token
            if len(self._recent) > MOST_TAPES:
                oldest, its_token = self._recent.popitem(last=False)
                del oldest.last.tapes[its_token]
                prune(oldest.last)
        else:
            self._recent.move_to_end(tape)
            if numbers != tape.numbers:
                tape.note_numbers(numbers)
        tape.runs += 1
        return tape

    def release(self) -> None:
        """Free the memory that the programs keep between runs."""
        for tape in list(self._recent):
            if compiled := tape.compiled:
                compiled.program.release()


def prune(step: Step) -> None:
    """Cut off the branch that ends in `step`, as far as no tape needs it."""
    while step.parent is not None and not (step.children or step.tapes):
        step.parent.guess = step.parent.layout = None
        if step.parent.children.get(step.token) is step:
            del step.parent.children[step.token]
        step = step.parent
