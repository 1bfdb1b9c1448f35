"""From ops that alias and overwrite memory to a plan, in which every value is made once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctorch.dispatch import Op
from ctorch.plan._builder import Builder, Results
from ctorch.plan._ir import WRITE, Plan, Steps, Value, values_in


@dataclass(eq=False)
class Storage:
    """Some memory, with the value that it held at first and the one that it holds now."""

    first: Value
    value: Value


class Alias(NamedTuple):
    """A tensor, as the view steps that lead to it from its memory."""

    storage: Storage
    steps: Steps = ()


class Translator(Builder):
    """A builder whose ops take an `Alias` for each tensor, and may write through it."""

    def read(self, alias: Alias) -> Value:
        """What `alias` holds now."""
        value = alias.storage.value
        for name, attributes in alias.steps:
            value = self.call(name, value, *attributes)
        return value

    def apply(self, op: Op, arguments: Sequence[Any]) -> Results:
        """Append any op but a view, and return its results. One that writes has none."""
        if op.name == "copy_":
            self._write(arguments[0], self.read(arguments[1]))
            return ()
        results = self.emit(op, *map_operands(self.read, Alias, arguments))
        if not op.mutated:
            return results
        for target, value in zip(targets_of(op, arguments), values_in(results), strict=True):
            self._write(target, value)
        return ()

    def plan(self, inputs: Sequence[Storage], outputs: Sequence[Value]) -> Plan:
        """All that was appended so far, dead code included."""
        updates = {each.first: each.value for each in inputs if each.value is not each.first}
        firsts = tuple(each.first for each in inputs)
        return Plan(firsts, tuple(self.nodes), tuple(outputs), updates, dict(self.constants))

    def _write(self, target: Alias, source: Value) -> None:
        storage, steps = target
        old = storage.value
        if steps or not (old.is_dense or old.spec == source.spec):
            storage.value = self.call(WRITE, old, source, steps)
            return
        if source.dtype is not old.dtype:
            source = self.call("cast", source, old.dtype)
        if source.shape != old.shape:
            source = self.call("expand", source, old.shape)
        storage.value = self.laid_out(source, old)


def map_operands(function: Callable[[Any], Any], kind: type, arguments: Sequence[Any]) -> list[Any]:
    """An op's `arguments`, with `function` applied to each `kind` and to the items of lists."""
    return [
        function(each)
        if isinstance(each, kind)
        else list(map(function, each))
        if type(each) is list
        else each
        for each in arguments
    ]


def targets_of(op: Op, arguments: Sequence[Any]) -> list[Any]:
    """The operands that `op` writes to, lists flattened."""
    written = [arguments[position] for position in op.mutated]
    return [each for entry in written for each in (entry if type(entry) is list else [entry])]


def needed_inputs(plan: Plan) -> list[int]:
    """The positions of the inputs that `plan` reads, writes or returns."""
    needed = {*plan.users(), *plan.kept, *plan.updates}
    return [position for position, each in enumerate(plan.inputs) if each in needed]
