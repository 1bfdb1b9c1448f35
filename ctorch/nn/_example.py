"""Running a model once on an example, to see its ops and leave no trace."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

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


@contextmanager
def state_kept(model: Module, example: Any) -> Iterator[None]:
    """Put back the modules' attributes, and the values of their tensors and the example's.

    Only a tensor that is written to is copied. A module that makes its parameters keeps them.
    """
    held = tensors_in([example, [list(vars(each).values()) for each in model.modules()]])
    tensors = [each for each in held if not is_lazy(each)]
    # Views share a tensor's version counter, and `data` shares its handle.
    owners: defaultdict[int, dict[Tensor, Tensor]] = defaultdict(dict)
    before = {each: (each.data, each._version_counter[0]) for each in tensors}
    for each in tensors:
        owners[id(each._version_counter)][each] = owners[id(each._handle)][each] = each.data

    def intercept(op: Operation, arguments: tuple[Any, ...], proceed: Callable[..., Any]) -> Any:
        for written in tensors_in([arguments[position] for position in op.mutated]):
            for mark in (written._version_counter, written._handle):
                for data in owners.pop(id(mark), {}).values():
                    with changed_mode(interceptor=None):
                        undo.callback(data.copy_, data.clone())
        return proceed()

    with ExitStack() as undo:
        for tensor, (data, version) in before.items():
            undo.callback(_put_back_tensor, tensor, data, version)
        for module in model.modules():
            attributes, buffers = dict(vars(module)), dict(module._buffers)
            undo.callback(_put_back_module, module, attributes, buffers, _members(module))
        with intercepting(intercept):
            yield


def _put_back_tensor(tensor: Tensor, data: Tensor, version: int) -> None:
    if tensor._handle is not data._handle:
        tensor.data = data
    if tensor._version_counter[0] != version:  # a graph that saved it may still run backward
        tensor._version_counter[0] = version


def _members(module: Module) -> list[tuple[str, bool]]:
    """What changes when a module makes its parameters or children on its first call."""
    lazy = {name: each for name, each in module._buffers.items() if is_lazy(each)}
    members = {**module._parameters, **module._modules, **lazy}
    return [(name, is_lazy(each)) for name, each in members.items() if each is not None]


def _put_back_module(
    module: Module, attributes: dict[str, Any], buffers: dict[str, Any], members: list[Any]
) -> None:
    if _members(module) == members:
        for table, before in ((vars(module), attributes), (module._buffers, buffers)):
            table.clear()
            table.update(before)


def run_example(
    model: Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    on_op: Callable[[OpCall], None],
    on_output: Callable[[str, Any], None] = lambda path, output: None,
) -> Any:
    """Call `model` in evaluation mode. `on_op` does not get the parts of decompositions.

    The model, the example and the random generators are put back afterwards.
    """
    running: list[str] = []
    flops: list[int] = []  # of the parts of each op that is running

    def intercept(op: Operation, arguments: tuple[Any, ...], proceed: Callable[..., Any]) -> Any:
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
            with state_kept(model, [args, kwargs]):
                model(*args, **kwargs)  # the ops and draws that initialize it are no part of a call
        undo.enter_context(state_kept(model, [args, kwargs]))
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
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
