"""Capturing one call of a model, with inputs of any shape, as an ONNX graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ctorch.dispatch import Shape
from ctorch.dispatch.spec import inverse_permutation, memory_order
from ctorch.frontend.tensor import Tensor
from ctorch.nn import Module
from ctorch.onnx._graph import ExportError, Graph, Value
from ctorch.onnx._lowering import lower
from ctorch.onnx._ports import named_tensors
from ctorch.onnx._tidying import prune
from ctorch.plan import Plan
from ctorch.plan._arguments import map_leaves
from ctorch.plan._capture import capture_verbatim


class Call:
    """A model and its example arguments. Lowering it runs no kernel, and changes no tensor."""

    def __init__(
        self, model: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None
    ) -> None:
        if not callable(model):
            raise TypeError(f"export: expected a module or a function, got {type(model).__name__}")
        self._model = model = getattr(model, "_orig_mod", model)
        self._arguments = args if isinstance(args, tuple) else (args,), dict(kwargs or {})
        map_leaves(_check_argument, self._arguments)
        self.inputs = [
            entry for name, each in self._named_arguments() for entry in named_tensors(name, each)
        ]
        state = (
            (*model.named_parameters(), *model.named_buffers()) if isinstance(model, Module) else ()
        )
        self._state_names = {id(tensor._handle): name for name, tensor in state}
        # Of the first lowering: what the model returned, and the state that it would have changed.
        self.returned: Any = None
        self.written: list[str] = []

    def lowered(self, shapes: Sequence[Shape], opset: int) -> Graph:
        """The graph for inputs of these shapes."""
        placeholders = [
            _placeholder(x, shape) for (_, x), shape in zip(self.inputs, shapes, strict=True)
        ]
        plan, returned = self._captured(placeholders)
        if not plan.outputs:
            raise ExportError(
                f"export: the model returned no tensor, but {type(returned).__name__}; return "
                "tensors, alone or in tuples, lists, dicts and dataclasses"
            )
        graph = Graph(opset)
        graph.inputs = [Value(graph.fresh_name("input"), x.shape, x.dtype) for x in plan.inputs]
        names = {value: self._state_names.get(id(each)) for value, each in plan.constants.items()}
        graph.outputs = lower(graph, plan, graph.inputs, names)
        prune(graph)
        if self.returned is None:
            self.returned = returned
            draws = {node["counter"] for node in plan.nodes if "counter" in node.op.operands}
            written = (each for each in plan.updates if each in names and each not in draws)
            self.written = [names[each] or f"a tensor of {each}" for each in written]
        return graph

    def _captured(self, placeholders: Sequence[Tensor]) -> tuple[Plan, Any]:
        outlines, empty = [], Tensor()

        def run(*args: Any, **kwargs: Any) -> Any:
            result = self._model(*args, **kwargs)
            # A tensor that outlives the capture would have to be computed.
            outlines.append(map_leaves(lambda x: empty if isinstance(x, Tensor) else x, result))
            return result

        with _evaluating(self._model):
            return capture_verbatim(run, *with_tensors(self._arguments, placeholders)), outlines[0]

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


def with_tensors(tree: Any, tensors: Sequence[Any]) -> Any:
    """`tree`, with these in the places of its tensors."""
    remaining = iter(tensors)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Tensor) else leaf, tree)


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
