"""A plan: a list of ops in which every value is made once and never changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeAlias

from ctorch.dispatch import Handle, Op, Shape, Spec, device, dtype
from ctorch.dispatch.op import VIEWS
from ctorch.dispatch.spec import is_dense, memory_order

# The way from a tensor to a view of it: the name and the attributes of each view op.
Steps: TypeAlias = tuple[tuple[str, tuple[Any, ...]], ...]


class Value:
    """A tensor in a plan. Whatever computes it must give it the strides of `spec`."""

    __slots__ = ("spec", "device")

    def __init__(self, spec: Spec, device: device) -> None:
        shape, element, strides = spec
        order = memory_order(shape, strides)
        # Equal layouts get equal specs, whatever strides their dimensions of size 1 came with.
        if is_dense(shape, strides):
            spec = Spec.dense(shape, element)
        elif is_dense(shape, strides, order):
            spec = Spec.dense(shape, element, order)
        self.spec = spec
        self.device = device

    @property
    def shape(self) -> Shape:
        """The size of each dimension."""
        return self.spec.shape

    @property
    def dtype(self) -> dtype:
        """The type of its elements."""
        return self.spec.dtype

    @property
    def nbytes(self) -> int:
        """The memory that a dense copy takes."""
        return prod(self.shape) * self.dtype.itemsize

    @property
    def order(self) -> Shape:
        """The dimensions, from the outermost in memory."""
        return memory_order(self.shape, self.spec.strides)

    @property
    def is_contiguous(self) -> bool:
        """Whether it lies without gaps, with the last dimension innermost."""
        return is_dense(self.shape, self.spec.strides)

    @property
    def is_dense(self) -> bool:
        """Whether it is contiguous in some order of its dimensions."""
        return is_dense(self.shape, self.spec.strides, self.order)

    def __repr__(self) -> str:
        layout = "" if self.is_contiguous else f" strides {list(self.spec.strides)}"
        return f"{self.dtype.name}{list(self.shape)}{layout}"


def twin(value: Value) -> Value:
    """Another value with the same spec. Passes make so many that it skips the constructor."""
    other = object.__new__(Value)
    other.spec, other.device = value.spec, value.device
    return other


@dataclass(frozen=True, eq=False)
class Node:
    """One op, with a `Value` for each tensor among its arguments.

    An op that writes to some operands has their new contents as its results, in the same order.
    """

    op: Op
    arguments: tuple[Any, ...]
    results: tuple[Value | None, ...]

    @property
    def name(self) -> str:
        """That of its op."""
        return self.op.name

    @property
    def operands(self) -> list[Value]:
        """The values that it reads, lists flattened."""
        return list(values_in(self.arguments))

    @property
    def targets(self) -> list[Value]:
        """The operands that its op writes to."""
        return list(values_in(self.arguments[position] for position in self.op.mutated))

    @property
    def result(self) -> Value:
        """The first result that it has."""
        return next(values_in(self.results))

    @property
    def is_view(self) -> bool:
        """Whether its result shows the memory of its operand."""
        return self.op.name in VIEWS

    @property
    def is_pointwise(self) -> bool:
        """Whether each element of the result comes from those at the same place, broadcast."""
        return self.op.pointwise

    @property
    def body(self) -> Plan | None:
        """For a fused group, the plan that takes its operands to its results."""
        return self.arguments[-1] if self.op is FUSED else None

    @property
    def title(self) -> str:
        """The op's name, or for a group those of its ops."""
        names = [each.name for each in (self.body.nodes if self.body else [self])]
        return names[0] if len(names) == 1 else f"fused[{', '.join(names)}]"

    def __getitem__(self, name: str) -> Any:
        """The argument of that name in the op's signature."""
        return self.arguments[(*self.op.operands, *self.op.attributes).index(name)]


@dataclass(frozen=True, eq=False)
class Plan:
    """`nodes` take `inputs` and `constants` to `outputs`.

    `updates` maps each input that is state to the value that its memory must hold afterwards. No
    other input shares memory with one of those.

    The two flags are for a plugin's compiler, and passes drop them. A plan that `is_inference` has
    no updates and no part in a gradient, so its weights are likely to last. One that
    `rounds_like_eager` takes turns with its single ops, and must give the same bits where it can.
    """

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    updates: Mapping[Value, Value] = field(default_factory=dict)
    constants: Mapping[Value, Handle] = field(default_factory=dict)
    is_inference: bool = False
    rounds_like_eager: bool = False

    @property
    def kept(self) -> set[Value]:
        """The values that outlive a run."""
        return {*self.outputs, *self.updates.values()}

    def users(self) -> defaultdict[Value, list[Node]]:
        """The nodes that read each value, in order."""
        users: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                users[operand].append(node)
        return users

    def producers(self) -> dict[Value, Node]:
        """The node that makes each value. Inputs and constants have none."""
        return {result: node for node in self.nodes for result in values_in(node.results)}


def values_in(arguments: Iterable[Any]) -> Iterator[Value]:
    """The values among a node's arguments or results, lists flattened."""
    for argument in arguments:
        if type(argument) is Value:
            yield argument
        elif type(argument) is list:
            yield from argument


def map_values(function: Callable[[Any], Any], arguments: Iterable[Any]) -> tuple[Any, ...]:
    """`arguments`, with `function` applied to each value in them."""
    return tuple(
        function(argument)
        if type(argument) is Value
        else list(map(function, argument))
        if type(argument) is list
        else argument
        for argument in arguments
    )


# These two exist only in plans, so they are not in the table of ops.
# `target` after `source` is broadcast, cast and copied into the view of it that `steps` lead to.
WRITE = Op("write(target!, source; steps)", lambda *arguments: None)
FUSED = Op("fused(inputs[]; body)", lambda inputs, body: tuple(each.spec for each in body.outputs))
