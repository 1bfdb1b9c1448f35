"""Building a plan by hand: inputs, calls and outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

from ctorch.dispatch import Shape, Spec
from ctorch.dispatch import device as Device
from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.registry import key_for
from ctorch.dispatch.spec import dense_strides
from ctorch.frontend.core.defaults import default_device, get_default_dtype
from ctorch.frontend.core.modes import changed_mode, get_mode, no_grad
from ctorch.frontend.core.size import as_ints
from ctorch.frontend.tensor import Tensor
from ctorch.plan._arguments import leaves_of, map_leaves
from ctorch.plan._capture import capture
from ctorch.plan._compiler import Compiler
from ctorch.plan._function import Settings
from ctorch.plan._ir import Value
from ctorch.plan._program import Program
from ctorch.plan._tracer import Tracer, placeholder_like
from ctorch.plan.ops import _named
from ctorch.plan.static import StaticFunction


class TensorSpec(NamedTuple):
    """All that a plan knows of a tensor."""

    shape: Shape
    strides: Shape
    dtype: DType
    device: Device

    def __str__(self) -> str:
        shape, strides = list(self.shape), list(self.strides)
        return f"{self.dtype.name}{shape} with strides {strides} on {self.device}"


def tensor_spec(
    like: Tensor | Sequence[int],
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    *,
    strides: Sequence[int] | None = None,
) -> TensorSpec:
    """The spec of a tensor, or of a contiguous one with a given shape. The rest overrides it."""
    if isinstance(like, Tensor):
        dtype, device = dtype or like.dtype, like.device if device is None else device
        shape, steps = tuple(like.shape), like.stride()
    else:
        shape = as_ints("tensor_spec", (like,))
        steps = dense_strides(shape)
    steps = steps if strides is None else as_ints("tensor_spec", (strides,))
    if len(steps) != len(shape) or min((0, *shape, *steps)) < 0:
        raise ValueError(
            f"tensor_spec: needs a stride for each size and none negative, got shape {list(shape)} "
            f"and strides {list(steps)}"
        )
    key = key_for(
        default_device() if device is None else Device(device), dtype or get_default_dtype()
    )
    value = Value(Spec(shape, key.dtype, steps), key.device)
    return TensorSpec(shape, value.spec.strides, key.dtype, key.device)


class Symbol:
    """A tensor in a `Graph`. `spec` tells what it will be like."""

    def __init__(self, graph: Graph, spec: TensorSpec) -> None:
        self._graph = graph
        self.spec = spec

    def __repr__(self) -> str:
        return f"<graph value: {self.spec}>"


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Sequence[Any], dict[str, Any]]
    results: tuple[Symbol, ...]


class Graph:
    """Collects inputs and calls. Each call is checked at once, and none runs before `compile`."""

    def __init__(self) -> None:
        self._inputs: dict[str, Symbol] = {}
        self._calls: list[_Call] = []

    def input(self, spec: TensorSpec, name: str | None = None) -> Symbol:
        """A value that every run is given anew."""
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"Graph.input: expected a tensor_spec(...), got {type(spec).__name__}")
        name = f"input{len(self._inputs)}" if name is None else name
        if name in self._inputs:
            raise ValueError(f"Graph.input: there is an input named {name!r} already")
        self._inputs[name] = Symbol(self, spec)
        return self._inputs[name]

    def call(self, op: Callable[..., Any] | str, *values: Any, **options: Any) -> Any:
        """What `op(*values, **options)` gives, with a graph value for each tensor.

        `op` is one of `ctorch.plan.ops`, its name, or any function of tensors. The values may also
        come as one list.
        """
        function = _named(op) if isinstance(op, str) else op
        if not callable(function):
            raise TypeError(f"Graph.call: expected one of ctorch.plan.ops, got {op!r}")
        if len(values) == 1 and isinstance(values[0], list | tuple) and not _takes_list(function):
            values = tuple(values[0])
        self._check_own("Graph.call", (values, options))
        arguments = map_leaves(_stand_in, (values, options))
        tracer = Tracer()
        try:
            with no_grad(), tracer.recording():
                returned = function(*arguments[0], **arguments[1])
        finally:
            tracer.rewind_versions()
        result = map_leaves(
            lambda each: Symbol(self, tensor_spec(each)) if isinstance(each, Tensor) else each,
            returned,
        )
        self._calls.append(_Call(function, (values, options), tuple(_symbols(result))))
        return result

    def compile(self, outputs: Symbol | Sequence[Symbol] | dict[str, Symbol]) -> CompiledGraph:
        """The plan for `outputs`, under the `autocast` that holds now. Unused calls are dropped."""
        leaves = leaves_of(outputs)
        if not leaves or leaves != _symbols(outputs):
            raise TypeError("Graph.compile: expected one or more values from input() or call()")
        self._check_own("Graph.compile", outputs)
        return CompiledGraph(dict(self._inputs), tuple(self._calls), outputs)

    def describe(self, plan: CompiledGraph) -> str:
        """`ctorch.describe(plan)`."""
        return plan.describe()

    def _check_own(self, caller: str, tree: Any) -> None:
        if any(each._graph is not self for each in _symbols(tree)):
            raise ValueError(f"{caller}: a value belongs to another graph; make it in this one")


class CompiledGraph:
    """What `Graph.compile` returns."""

    def __init__(self, inputs: dict[str, Symbol], calls: Sequence[_Call], outputs: Any) -> None:
        self._specs = {name: symbol.spec for name, symbol in inputs.items()}
        self._autocast = get_mode().autocast
        self._function = partial(_evaluate, tuple(inputs.values()), calls, outputs)

    def prepare(self) -> Workspace:
        """Something to call with the inputs."""
        return Workspace(self)

    def describe(self) -> str:
        """The fused groups, kernels and workspace bytes of a run without gradients."""
        return self._programs()[0][1].describe()

    def _programs(self) -> list[tuple[str, Program]]:
        with changed_mode(autocast=self._autocast):
            plan = capture(self._function, list(map(_placeholder, self._specs.values())))
        return [("plan", Compiler()(plan))]

    _describe = describe


class Workspace:
    """Runs a compiled graph. Gradients flow through a call, and its outputs are the caller's."""

    def __init__(self, plan: CompiledGraph) -> None:
        self._plan = plan
        self._compiled = StaticFunction(plan._function, Settings(static=True))

    def __call__(self, *inputs: Any, **named: Tensor) -> Any:
        """The outputs, arranged as `compile` got them. Inputs go by position or by name."""
        specs = self._plan._specs
        sole = inputs[0] if len(inputs) == 1 else None
        if isinstance(sole, dict):
            inputs, named = (), sole | named
        elif isinstance(sole, list | tuple):
            inputs = tuple(sole)
        given = dict(zip(specs, inputs, strict=False)) | named
        if len(inputs) + len(named) != len(specs) or given.keys() != specs.keys():
            raise TypeError(
                f"plan: takes the inputs {', '.join(specs)}, but got {len(inputs)} by position and "
                f"{', '.join(named) or 'none'} by name"
            )
        for name, spec in specs.items():
            if not isinstance(given[name], Tensor):
                raise TypeError(
                    f"plan: input {name!r} must be a tensor, got {type(given[name]).__name__}"
                )
            if tensor_spec(given[name]) != spec:
                raise RuntimeError(
                    f"plan: input {name!r} is {tensor_spec(given[name])}, but the plan is for "
                    f"{spec}. Convert it, or compile another plan for this spec"
                )
        with changed_mode(autocast=self._plan._autocast):
            return self._compiled(*[given[name] for name in specs])

    def _describe(self) -> str:
        return self._compiled._describe() if self._compiled._latest else self._plan.describe()

    def _programs(self) -> list[tuple[str, Program]]:
        return self._compiled._programs() or self._plan._programs()


def _evaluate(
    inputs: Sequence[Symbol], calls: Sequence[_Call], outputs: Any, *tensors: Tensor
) -> Any:
    known = dict(zip(inputs, tensors, strict=True))

    def tensor_for(value: Any) -> Any:
        return known[value] if isinstance(value, Symbol) else value

    for call in calls:
        values, options = map_leaves(tensor_for, call.arguments)
        results = [
            each
            for each in leaves_of(call.function(*values, **options))
            if isinstance(each, Tensor)
        ]
        known.update(zip(call.results, results, strict=True))
    return map_leaves(tensor_for, outputs)


def _symbols(tree: Any) -> list[Symbol]:
    return [each for each in leaves_of(tree) if isinstance(each, Symbol)]


def _takes_list(function: Callable[..., Any]) -> bool:
    return next(iter(signature(function).parameters), None) == "tensors"


def _stand_in(value: Any) -> Any:
    return _placeholder(value.spec) if isinstance(value, Symbol) else value


def _placeholder(spec: TensorSpec) -> Tensor:
    return placeholder_like(Value(Spec(spec.shape, spec.dtype, spec.strides), spec.device))
