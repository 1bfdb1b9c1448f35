"""Gradients through a compiled call: a second plan, traced from the graph that the call made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from ctorch.frontend.autograd import graph
from ctorch.frontend.autograd.engine import BackwardPass
from ctorch.frontend.autograd.graph import AccumulateGrad, Edges, nodes_since
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.partial import dense
from ctorch.frontend.core import handles
from ctorch.frontend.core.deferral import CompiledCall, compiling
from ctorch.frontend.core.modes import capturing, is_grad_enabled
from ctorch.frontend.tensor import Tensor
from ctorch.plan import passes
from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._eager import key_of, laid_out
from ctorch.plan._errors import CaptureError
from ctorch.plan._ir import Node, Plan, Value, map_values, values_in
from ctorch.plan._program import Program, run_program
from ctorch.plan._tracer import Tracer, placeholder_like


def is_differentiable(tensor: Tensor, start: int) -> bool:
    """Whether ops since `start` made `tensor`, and no backward pass has freed their graph."""
    root = node_of(tensor)
    if root is None or type(root) is AccumulateGrad:
        return False
    return all(node.saved is not None for node in nodes_since(start, [root]))


class _InnerPass(BackwardPass):
    """Walks the nodes made since `start`, and collects what they send to leaves and older nodes."""

    def __init__(self, start: int) -> None:
        super().__init__(retain_graph=True, create_graph=False)
        self._start = start

    def _send(self, node: graph.Node, grad: Any) -> None:
        super()._send(node, grad)
        if node.order > self._start or type(node) is AccumulateGrad:
            self._ready[:] = sorted(entry for entry in self._ready if entry[1] is not node)

    def _walk(self, wanted: set[graph.Node] | None) -> None:
        super()._walk(wanted)
        self.captured = {node: dense(grad) for node, grad in self._pending.items()}


class Backward:
    """The plan from the gradients of `outputs` to those of `targets`, the nodes outside the call.

    It also reads `reads`, which are tensors of the forward trace. `feeds` has, for each output
    from which others are computed, the positions of those.
    """

    def __init__(
        self, outputs: Sequence[Tensor], start: int, compile: Callable[[Plan], Program]
    ) -> None:
        roots = [node for each in outputs if (node := node_of(each))]
        nodes = nodes_since(start, roots)
        if any(node.hooks for node in nodes if type(node) is not AccumulateGrad):
            raise CaptureError("a gradient hook or retain_grad() is waiting for a backward pass")
        self.feeds = _feeds(roots, start)
        saved = [(value, value.handle) for node in nodes for value in node.saved_values()]
        tracer = Tracer()
        seeds = [placeholder_like(Value(handles.spec_of(each), each.device)) for each in outputs]
        for seed in seeds:
            tracer.alias_of(seed)
        inner = _InnerPass(start)
        token = compiling.set(CompiledCall())  # a checkpoint's second run must not seem an export
        try:
            with tracer.recording():
                inner.run(roots, seeds)
        finally:
            compiling.reset(token)
            tracer.rewind_versions()
            for value, handle in saved:  # a checkpointed region has put placeholders there
                value.handle = handle
        self.targets = list(inner.captured)
        plan = passes.tidy(tracer.plan([tracer.value_of(each) for each in inner.captured.values()]))

        needed = {*plan.inputs[: len(seeds)], *plan.users(), *plan.kept, *plan.updates}
        pairs = [
            pair
            for pair in zip(plan.inputs, tracer.input_tensors, strict=True)
            if pair[0] in needed
        ]
        self.reads = [tensor for _, tensor in pairs[len(seeds) :]]
        self.writes = [value in plan.updates for value, _ in pairs[len(seeds) :]]
        self._plan = replace(plan, inputs=tuple(value for value, _ in pairs))
        self._compile = compile
        self._programs: dict[tuple[bool, ...], tuple[Program, list[int]]] = {}

    def program(self, has_seed: tuple[bool, ...]) -> tuple[Program, list[int]]:
        """The program for when only some outputs are used, and the targets that it reaches."""
        if has_seed not in self._programs:
            plan, reached = _without_seeds(self._plan, has_seed)
            self._programs[has_seed] = self._compile(plan), reached
        return self._programs[has_seed]


def _feeds(roots: Sequence[graph.Node], start: int) -> dict[int, list[int]]:
    behind = [set(nodes_since(start, root.edges)) for root in roots]
    users = [[at for at, nodes in enumerate(behind) if root in nodes] for root in roots]
    return {position: each for position, each in enumerate(users) if each}


def _without_seeds(plan: Plan, has_seed: Sequence[bool]) -> tuple[Plan, list[int]]:
    """Drop the branches of unused outputs. Zeros in their place could give NaN, or a false grad."""
    seeds = dict(zip(plan.inputs, has_seed, strict=False))
    absent = {seed for seed in seeds if not seeds[seed]}
    present = seeds.keys() - absent
    for node in plan.nodes:
        if not present.isdisjoint(node.operands):
            present.update(values_in(node.results))
        elif not absent.isdisjoint(node.operands):
            absent.update(values_in(node.results))

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        if absent.isdisjoint(node.operands) or present.isdisjoint(node.operands):
            return None
        olds = iter(node.operands)

        def zero_if_absent(new: Value) -> Value:
            is_absent = next(olds) in absent
            return builder.call("full", new.shape, 0.0, new.dtype, new.device) if is_absent else new

        return builder.copy(node, map_values(zero_if_absent, arguments))

    reached = [position for position, each in enumerate(plan.outputs) if each not in absent]
    plan = replace(plan, outputs=tuple(plan.outputs[position] for position in reached))
    plan = passes.remove_dead_code(rewrite(plan, visit))
    return replace(plan, inputs=tuple(each for each in plan.inputs if each not in absent)), reached


class CompiledBackward(graph.Node):
    """The node of one compiled call."""

    __slots__ = ("_backward", "_inner_hooks", "result_count")

    def __init__(
        self, backward: Backward, edges: Edges, reads: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        super().__init__(edges, outputs[0]._handle.shape, outputs[0]._key)
        self._backward, self.result_count = backward, len(outputs)
        # What the backward pass itself writes, such as running statistics, may change meanwhile.
        pairs = zip(reads, backward.writes, strict=True)
        self.saved = [graph.Saved(each.data if written else each, None) for each, written in pairs]
        for position, output in enumerate(outputs):
            output._history = self if len(outputs) == 1 else graph.Output(self, position, output)
        self._inner_hooks = [
            (cast(graph.Node, outputs[position]._history).attached(), users)
            for position, users in backward.feeds.items()
        ]

    def backward(self, grad: Any, edges: Edges) -> Sequence[Tensor | None]:
        if is_grad_enabled() or capturing.get():
            raise RuntimeError(
                "compile: the backward pass of a compiled call cannot itself be differentiated or "
                "captured. Compile a function that contains both the call and that pass"
            )
        seeds = grad if type(grad) is list else [grad]
        for hooks, users in self._inner_hooks:
            if (hooks.functions or hooks.retainer) and any(seeds[at] is not None for at in users):
                raise _missed("a hook or retain_grad() on")
        program, reached = self._backward.program(tuple([seed is not None for seed in seeds]))
        given = zip([each for each in seeds if each is not None], program.plan.inputs, strict=False)
        inputs = [laid_out(seed._handle, value) for seed, value in given]
        outputs = run_program(program, inputs + [each._handle for each in self.unpack()])
        grads: list[Tensor | None] = [None] * len(edges)
        for position, handle, value in zip(reached, outputs, program.plan.outputs, strict=True):
            grads[position] = handles.wrap(handle, key_of(value))
        return grads

    def check_target(self, index: int, roots: Edges) -> None:
        users = self._backward.feeds.get(index, ())
        for node in nodes_since(self.order, roots) if users else ():
            if type(node) is graph.Output and node.source is self and node.index in users:
                raise _missed("differentiating with respect to")

    def release(self) -> None:
        if self.saved:
            self.saved = None


def _missed(action: str) -> CaptureError:
    return CaptureError(
        f"compile: with static=True, {action} one result would miss the gradient from another that "
        "is computed from it. Compute the other outside the function, or leave out static=True"
    )
