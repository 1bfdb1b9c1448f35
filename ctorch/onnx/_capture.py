"""Capturing one call of a model, with inputs of any shape, as an ONNX graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ctorch.dispatch import Shape
from ctorch.dispatch.spec import inverse_permutation, memory_order
from ctorch.frontend.tensor import Tensor
from ctorch.nn import Module
from ctorch.onnx._graph import ExportError, Graph, Value
from ctorch.onnx._lowering import lower
from ctorch.onnx._open_sizes.matching import is_same
from ctorch.onnx._ports import entries_for, named_tensors
from ctorch.onnx._state import (
    Holder,
    forgetting_state,
    held_numbers,
    held_objects,
    held_tensors,
    with_state,
    with_tensors,
    writing_in_place,
)
from ctorch.onnx._tidying import prune
from ctorch.plan import Plan, passes
from ctorch.plan._arguments import map_leaves
from ctorch.plan._capture import capture_verbatim
from ctorch.plan._snapshots import Snapshot

_MANY_CALLS = 1 << 16


class Call:
    """A model and its example arguments. Lowering it runs no kernel, and changes no tensor.

    With `writes_inputs`, the new value of each argument that the model writes to is an output.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        args: Any,
        kwargs: Mapping[str, Any] | None,
        *,
        writes_inputs: bool = False,
    ) -> None:
        if not callable(model):
            raise TypeError(f"export: expected a module or a function, got {type(model).__name__}")
        self._model = model = getattr(model, "_orig_mod", model)
        self._arguments = args if isinstance(args, tuple) else (args,), dict(kwargs or {})
        map_leaves(_check_argument, self._arguments)
        self.inputs = [
            entry for name, each in self._named_arguments() for entry in named_tensors(name, each)
        ]
        self._writes_inputs = writes_inputs
        held = held_tensors(model)
        self._held = {name for name, _ in held}
        named = [*(model.named_parameters() if isinstance(model, Module) else ()), *held]
        self._names = {id(tensor._handle): name for name, tensor in reversed(named)}
        # Of the first lowering: what the model returned, the inputs that it wrote to
        # without returning them, and whether all its state is in buffers and attributes.
        self._holds_its_state = True
        self.returned: Any = None
        self.written_inputs: list[int] | None = None

    def lowered(self, shapes: Sequence[Shape], opset: int) -> Graph:
        """The graph for inputs of these shapes."""
        outlines, empty = [], Tensor()

        def run(*args: Any, **kwargs: Any) -> Any:
            result = writing_in_place(self._model, *args, **kwargs)
            # A tensor that outlives the capture would have to be computed.
            outlines.append(map_leaves(lambda x: empty if isinstance(x, Tensor) else x, result))
            return result

        whole = self._captured(run, *self._arguments_of(shapes))
        plan = with_state(whole, self._writes_inputs)
        if not plan.outputs and not (self._writes_inputs and plan.updates):
            raise ExportError(
                f"export: the model returned no tensor, but {type(outlines[0]).__name__}; return "
                "tensors, alone or in tuples, lists, dicts and dataclasses"
            )
        graph = Graph(opset)
        graph.inputs = [Value(graph.fresh_name("input"), x.shape, x.dtype) for x in plan.inputs]
        names = {value: self._names.get(id(each)) for value, each in plan.constants.items()}
        graph.outputs = lower(graph, plan, graph.inputs, names)
        prune(graph)
        if self.written_inputs is None:
            self.returned = outlines[0]
            self._holds_its_state = self._held.issuperset(graph.state)
            self.written_inputs = [
                position
                for position, each in enumerate(plan.inputs)
                if each in whole.updates and whole.updates[each] not in plan.outputs
            ]
        return graph

    def counter(self, opset: int) -> str | None:
        """The name of a Python number that every call changes, and that the graph depends on."""
        shapes, seen = [tensor.shape for _, tensor in self.inputs], []

        def twice(*calls: Any) -> None:
            for args, kwargs in calls:
                self._model(*args, **kwargs)
                seen.append(held_numbers(self._model))

        with suppress(Exception):  # `remembers` tells of a model that fails the second time
            self._captured(twice, (self._arguments_of(shapes), self._arguments_of(shapes)), {})
        for name, (holder, key, first) in seen[0].items() if len(seen) == 2 else ():
            second = seen[1].get(name, seen[0][name])[2]
            if abs(second - first) > 0:
                later = first, first + (second - first) * _MANY_CALLS
                if self._depends_on(holder, key, later, opset):
                    return name
        return None

    def _depends_on(self, holder: Holder, key: str, values: Sequence[float], opset: int) -> bool:
        shapes, earlier = [tensor.shape for _, tensor in self.inputs], dict(holder)
        graph = self.lowered(shapes, opset)
        try:
            for holder[key] in values:
                if not _is_same(graph, self.lowered(shapes, opset)):
                    return True
        except Exception:
            return True
        finally:
            holder.pop(key)
            holder.update(earlier)
        return False

    def remembers(self) -> bool:
        """Whether a second call depends on the first one's arguments, other than through state."""
        if not self._holds_its_state:
            return False

        def twice(first: Any, second: Any) -> Any:
            with forgetting_state(self._model):
                self._model(*first[0], **first[1])
            return self._model(*second[0], **second[1])

        shapes = [tensor.shape for _, tensor in self.inputs]
        calls = self._arguments_of(shapes), self._arguments_of(shapes)
        try:
            plan = self._captured(twice, calls, {})
        except Exception:  # the first call works, so it has left something behind
            return True
        without_checks = tuple(node for node in plan.nodes if node.results)
        plan = passes.remove_dead_code(replace(plan, nodes=without_checks, updates={}))
        return not {*plan.users(), *plan.outputs}.isdisjoint(plan.inputs[: len(shapes)])

    def accepts(self, shapes: Sequence[Shape]) -> bool:
        """Whether the model runs on inputs of these shapes."""
        try:
            self._captured(self._model, *self._arguments_of(shapes))
        except Exception:
            return False
        return True

    def _arguments_of(self, shapes: Sequence[Shape]) -> Any:
        examples = zip(self.inputs, shapes, strict=True)
        return with_tensors(self._arguments, [_placeholder(x, shape) for (_, x), shape in examples])

    def _captured(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Plan:
        snapshot = Snapshot()  # a capture puts back only modules and containers
        for each in held_objects(self._model).values():
            snapshot.add_object(each)
        try:
            with _evaluating(self._model):
                return capture_verbatim(function, args, kwargs, is_probe=True)
        finally:
            snapshot.restore()

    def per_input(self, dynamic_shapes: Any) -> list[Any]:
        """The entry of `dynamic_shapes` for each input. It is nested as the arguments are."""
        named = self._named_arguments()
        names = [name for name, _ in named]
        if isinstance(dynamic_shapes, list | tuple) and len(dynamic_shapes) == len(named):
            dynamic_shapes = dict(zip(names, dynamic_shapes, strict=True))
        if not isinstance(dynamic_shapes, Mapping) or not set(names).issuperset(dynamic_shapes):
            raise ValueError(
                f"export: dynamic_shapes needs an entry for each of the arguments {names}, in a "
                f"tuple or by name, but is {dynamic_shapes!r}"
            )
        return [x for name, each in named for x in entries_for(each, dynamic_shapes.get(name))]

    def _named_arguments(self) -> list[tuple[str, Any]]:
        args, kwargs = self._arguments
        function = self._model.forward if isinstance(self._model, Module) else self._model
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        names += [f"input_{position}" for position in range(len(names), len(args))]
        return [*zip(names, args, strict=False), *kwargs.items()]


def _is_same(first: Graph, second: Graph) -> bool:
    """Whether two lowerings at the same shapes gave the same nodes and constants."""
    if first.nodes != second.nodes or first.constants.keys() != second.constants.keys():
        return False
    return all(is_same(each, second.constants[name]) for name, each in first.constants.items())


def _check_argument(leaf: Any) -> None:
    if hasattr(leaf, "__dlpack__") and not isinstance(leaf, Tensor):
        raise TypeError(
            f"export: an example input is a {type(leaf).__module__}.{type(leaf).__name__}, which "
            "would be frozen into the model; convert it with ctorch.from_dlpack()"
        )


def _placeholder(example: Tensor, shape: Shape) -> Tensor:
    """A tensor of its own, even if `example` is passed twice, that allows the same views."""
    order = memory_order(tuple(example.shape), example.stride())
    packed = example.new_empty([shape[dim] for dim in order])
    return packed.permute(inverse_permutation(order)).detach()


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modes = {each: each.training for each in model.modules()} if isinstance(model, Module) else {}
    try:
        if modes:
            model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training
