"""Running a model once on an example, to see its ops and leave no trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ctorch.frontend.calling.interceptors import intercepting
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import changed_mode, no_grad
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.ops.random.generator import fork_rng
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import is_lazy
from ctorch.utils.flop_counter import flops_of


class OpCall(NamedTuple):
    """One op, with the paths of the modules that were running, outermost first."""

    op: Operation
    arguments: Sequence[Any]
    result: Any
    modules: Sequence[str]
    flops: int


def tensors_in(value: Any) -> list[Tensor]:
    return [each for each in containers.tree_leaves(value) if isinstance(each, Tensor)]


def run_example(
    model: Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    on_op: Callable[[OpCall], None],
    on_output: Callable[[str, Any], None] = lambda path, output: None,
) -> Any:
    """Call `model` in evaluation mode. `on_op` does not get the parts of decompositions.

    The modes, the random generators and the values of the buffers are put back afterwards.
    """
    running: list[str] = []
    flops: list[int] = []  # of the parts of each op that is running

    def intercept(op: Operation, arguments: tuple[Any, ...], proceed: Callable[..., Any]) -> Any:
        for written in tensors_in([arguments[position] for position in op.mutated]):
            if (buffer := buffers.pop(id(written._version_counter), None)) is not None:
                with changed_mode(interceptor=None):
                    undo.callback(buffer.copy_, buffer.clone())
        flops.append(0)
        try:
            result = proceed()
        finally:
            of_parts = flops.pop()
        count = flops_of(op, arguments, result) or of_parts
        if flops:
            flops[-1] += count
        else:
            on_op(OpCall(op, arguments, result, running or [""], count))
        return result

    def enter(path: str, *_: Any) -> None:
        running.append(path)

    def leave(module: Module, args: Any, output: Any) -> None:
        on_output(running.pop(), output)

    with no_grad(), ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        if any(map(is_lazy, (*model.parameters(), *model.buffers()))):
            model(*args, **kwargs)  # the ops and draws that initialize it are no part of a call
        buffers = {id(each._version_counter): each for each in model.buffers() if not is_lazy(each)}
        for path, module in model.named_modules():
            undo.enter_context(module.register_forward_pre_hook(partial(enter, path), prepend=True))
            undo.enter_context(module.register_forward_hook(leave, always_call=True))
        with fork_rng(), intercepting(intercept):
            return model(*args, **kwargs)


@dataclass
class Step:
    """An input, op or output of a model. `sources` are the positions of the steps that feed it."""

    name: str
    module: str | None  # None for an input or an output
    sources: list[int]
    results: list[Tensor]
    state: list[tuple[str, Tensor]] = field(default_factory=list)  # parameters and buffers


def steps_of(model: Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Step]:
    """The flow of values through `model` on an example. The steps keep every result alive."""
    steps: list[Step] = []
    makers: dict[int, int] = {}  # by the id of a handle
    writers: dict[int, int] = {}  # by the id of a version counter, which aliases share
    names = {id(each): name for name, each in (*model.named_buffers(), *model.named_parameters())}

    def add(name: str, module: str | None, operands: Any, results: Any, written: Any = ()) -> None:
        read, made, changed = tensors_in(operands), tensors_in(results), tensors_in(written)
        sources = (
            max(makers.get(id(each._handle), -1), writers.get(id(each._version_counter), -1))
            for each in read
        )
        state = [(names[id(each)], each) for each in read if id(each) in names]
        known = [each for each in dict.fromkeys(sources) if each >= 0]
        makers.update({id(each._handle): len(steps) for each in made})
        writers.update({id(each._version_counter): len(steps) for each in changed})
        steps.append(Step(name, module, known, made + changed, state))

    def on_op(call: OpCall) -> None:
        written = [call.arguments[position] for position in call.op.mutated]
        add(call.op.name, call.modules[-1], call.arguments, call.result, written)

    for each in tensors_in([args, kwargs]):
        add("input", None, (), each)
    for each in tensors_in(run_example(model, args, kwargs, on_op)):
        add("output", None, each, each)
    return steps
