"""The two ways to run a tape: op by op, as eager code would have, and as a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, cast

from ctorch.dispatch import Handle, Spec, span
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import storage
from ctorch.frontend.core.handles import spec_of, wrap
from ctorch.frontend.core.modes import no_grad, uncaptured
from ctorch.frontend.ops.creation import FULL
from ctorch.frontend.tensor import Tensor
from ctorch.plan import passes
from ctorch.plan._compiler import Compiler
from ctorch.plan._eager import dispatch_key, key_of, laid_out
from ctorch.plan._ir import Node, Value, map_values, twin, values_in
from ctorch.plan._translator import Alias, Storage, Translator, needed_inputs
from ctorch.plan.deferred._tape import CompiledTape, Step, Tape

# Set while a segment runs. Its own ops need wait for nothing.
is_running = ContextVar("ctorch_running_a_segment", default=False)


@contextmanager
def at_once() -> Iterator[None]:
    """Run a block's ops in the midst of recording. They must touch nothing that is waiting."""
    token = is_running.set(True)
    try:
        with uncaptured():
            yield
    finally:
        is_running.reset(token)


def eager_layout(node: Node) -> Spec:
    """The spec that a pointwise op's kernel gives, where operands of mixed layouts leave a choice.

    Code may count on it, as by taking a `view`, so the op is tried on operands of ones.
    """

    def ones_like(value: Value) -> Tensor:
        shape, element, strides = value.spec
        ones = call(FULL, (span(shape, strides),), 1, element, value.device)
        return storage.alias(node.name, ones, value.spec, 0)

    with at_once(), no_grad():
        return spec_of(call(cast(Operation, node.op), *map_values(ones_like, node.arguments)))


def interpret(
    tape: Tape, inputs: list[Handle], numbers: Iterable[Any], results: dict[Value, Handle]
) -> None:
    """Run each op, and enter what the tape keeps in `results`. This uses up `inputs`.

    As in eager code, a tensor is freed after its last use, and an error leaves the results so far.
    """
    steps, kept, remaining = tape.last.path(), set(tape.kept), iter(numbers)
    last_uses = {value: step for step in steps for value in _values_of(step)}
    tensors: dict[Value, Tensor] = {}
    inputs.reverse()
    for step in steps:
        if step.node is None:
            tensors[step.input] = wrap(inputs.pop(), key_of(step.input))
        else:
            arguments = map_values(tensors.__getitem__, _arguments(step, remaining))
            tensors.update(_run(step, arguments))
            del arguments
        for value in _values_of(step):
            if value in kept:
                results[value] = tensors[value]._handle
            if last_uses[value] is step:
                del tensors[value]


def _run(step: Step, arguments: Sequence[Any]) -> Iterator[tuple[Value, Tensor]]:
    node = cast(Node, step.node)
    returned = call(cast(Operation, node.op), *arguments)
    tensors = returned if type(returned) is tuple else [returned]
    for result, tensor in zip(step.results, tensors, strict=False):
        if result is not None:
            value, key = result
            # The function has been told these strides, and may have taken views that need them.
            yield value, tensor if step.views else wrap(laid_out(tensor._handle, value), key)


def _values_of(step: Step) -> dict[Value, None]:
    operands = step.node.operands if step.node else []
    return dict.fromkeys([*operands, *(each[0] for each in step.results if each)])


def _arguments(step: Step, numbers: Iterator[Any]) -> list[Any]:
    """The arguments of the step's node, with the next of `numbers` in place of its own."""
    arguments = list(cast(Node, step.node).arguments)
    for position in step.numbers:
        arguments[position] = next(numbers)
    return arguments


def compile_tape(tape: Tape, compiler: Compiler) -> CompiledTape:
    """The program that does what `interpret` does, if no input that it writes overlaps another."""
    translator, steps, varying = Translator(), tape.last.path(), tape.varying
    aliases: dict[Value, Alias] = {}
    inputs: list[Storage] = []

    keys = [dispatch_key(step.node) for step in steps if step.node for _ in step.numbers]
    numbers = list(tape.numbers)
    for at in varying:
        numbers[at] = Alias(_storage(Value(Spec((), keys[at].dtype, ()), keys[at].device)))
    remaining = iter(numbers)

    for step in steps:
        if step.node is None:
            inputs.append(_storage(twin(step.input)))
            aliases[step.input] = Alias(inputs[-1])
        elif step.root is not None:
            aliases[step.node.result] = Alias(aliases[step.root].storage, step.views)
        else:
            arguments = map_values(aliases.__getitem__, _arguments(step, remaining))
            made = values_in(_translated(translator, step.node, arguments))
            for value, result in zip(values_in(step.node.results), made, strict=True):
                aliases[value] = Alias(_storage(translator.laid_out(result, value)))

    inputs += [numbers[at].storage for at in varying]
    outputs = [aliases[value].storage.value for value in tape.kept]
    plan = passes.tidy(translator.plan(inputs, outputs))
    needed = needed_inputs(plan)
    plan = replace(plan, inputs=tuple(plan.inputs[at] for at in needed))
    program = compiler(plan, has_gradients=tape.has_gradients)
    return CompiledTape(program, needed, [(at, keys[at]) for at in varying])


def _storage(value: Value) -> Storage:
    return Storage(value, value)


def _translated(translator: Translator, node: Node, arguments: Sequence[Any]) -> Sequence[Any]:
    if node.name == "full" and type(arguments[1]) is Alias:
        return [translator.call("expand", translator.read(arguments[1]), arguments[0])]
    return translator.apply(node.op, arguments)
