"""Reverse-mode transforms: `vjp`, and `grad` on top of it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ctorch.frontend.autograd import differentiate
from ctorch.frontend.autograd.graph import AccumulateGrad, nodes_since
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.recording import edges_of, record
from ctorch.frontend.calling.mutation import COPY_, check_write, record_write
from ctorch.frontend.calling.redispatch import redispatch
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import inference_mode, is_grad_enabled, set_grad_enabled
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.wrappers import handler_of, lifted, parts_of
from ctorch.frontend.ops.creation import ones_like, zeros_like
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.levels import Level, is_transforming, split_aux, tensors_of

Argnums: TypeAlias = int | tuple[int, ...]


class Tracked(Level):
    """Gives a tensor a place in a graph of this level's own, above any other wrappers.

    The gradient rules then run on one sample's values, which is what `vmap(grad(f))` means. Once
    the function has returned, the wrappers that the graph has saved pass their ops straight down.
    """

    name = "differentiated"
    has_own_graph = True

    def __init__(self) -> None:
        super().__init__()
        self.is_recording, self.outer_grad = True, is_grad_enabled()

    def leaf(self, value: Tensor) -> Tensor:
        """A wrapper of `value` at which this level's graph starts."""
        wrapper = self.of(value)
        wrapper._history = wrapper._accumulator = AccumulateGrad(wrapper)
        return wrapper

    def call(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        if not self.is_recording:
            return redispatch(op, *self.unwrap(arguments))
        operands = arguments[: len(op.operands)]
        own = containers.tree_map(lambda each: each if self.owns(each) else None, operands)
        edges, mask = edges_of(own) if is_grad_enabled() else ([], 0)
        if op is COPY_:
            return self._write(*arguments)
        if op.mutated or (mask and op.records_decomposition):
            return NotImplemented
        results = containers.tree_map_only(Tensor, self.of, self._below(op, arguments))
        if mask and op.gradient is not None:
            record(
                op.gradient,
                edges,
                mask,
                arguments,
                results if type(results) is tuple else (results,),
            )
        return results

    def lift(self, like: Tensor, fresh: Tensor) -> Tensor:
        part = lifted(parts_of(like)[0], fresh)
        return self.of(part) if self.is_recording else part

    def _below(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        with set_grad_enabled(self.outer_grad and is_grad_enabled()):
            return redispatch(op, *self.unwrap(arguments))

    def _write(self, target: Tensor, source: Tensor) -> None:
        is_tracked = self.owns(source) and target.dtype.is_differentiable and is_grad_enabled()
        node = node_of(source) if is_tracked else None
        if node is not None and not self.owns(target):
            raise self.refuse_write("copy_")
        is_recorded = self.owns(target) and check_write("copy_", target, node is not None)
        self._below(COPY_, (target, source))
        if is_recorded:
            record_write(target, node, replaces=False)


class Linearization(NamedTuple):
    """What a function returned, and the graph from `inputs` to `outputs` that it left."""

    returned: Any
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor | None]  # None for one that does not depend on the inputs
    level: Tracked | None
    is_within_a_graph: bool

    def pull_back(self, seeds: Sequence[Tensor], retain_graph: bool = True) -> list[Tensor]:
        """The gradient for each input, given one for each output."""
        pairs = [(y, seed) for y, seed in zip(self.outputs, seeds, strict=True) if y is not None]
        grads: Sequence[Tensor | None] = [None] * len(self.inputs)
        if pairs:
            is_recorded = self.is_within_a_graph or any(seed.requires_grad for seed in seeds)
            is_recorded = is_recorded and is_grad_enabled()
            outputs = [y for y, _ in pairs]
            # A gradient must be batched wherever its tensor is, even if the seed is not.
            given = [seed + zeros_like(y) if handler_of(y) else seed for y, seed in pairs]
            grads = differentiate.grad(
                outputs, self.inputs, given, retain_graph or is_recorded, is_recorded, True, True
            )
        found = [zeros_like(x) if g is None else g for x, g in zip(self.inputs, grads, strict=True)]
        return self.level.unwrap(found) if self.level else found


def linearize(
    function: Callable[..., tuple[Sequence[Tensor], Any]], inputs: Sequence[Tensor]
) -> Linearization:
    """Record `function(*inputs)`, which gives its outputs as a list and then all that it returns.

    Outside other transforms the ordinary graph serves, so that hooks and any write work as usual.
    """
    if not (is_transforming.get() or any(map(handler_of, inputs))):
        return _in_the_ordinary_graph(function, inputs)
    level = Tracked()
    leaves = [level.leaf(each) for each in inputs]
    try:
        with level.entered(), inference_mode(False):
            outputs, returned = function(*leaves)
    finally:
        level.is_recording = False
    tracked = [each if level.owns(each) and node_of(each) else None for each in outputs]
    return Linearization(level.unwrap(returned), leaves, tracked, level, True)


def _in_the_ordinary_graph(
    function: Callable[..., tuple[Sequence[Tensor], Any]], inputs: Sequence[Tensor]
) -> Linearization:
    may_be_within = is_grad_enabled()
    is_outer = [may_be_within and each.requires_grad for each in inputs]
    with inference_mode(False):
        leaves = [
            each.clone() if outer else each.detach().requires_grad_()
            for each, outer in zip(inputs, is_outer, strict=True)
        ]
        outputs, returned = function(*leaves)
    tensors = [each for each in containers.tree_leaves(returned) if isinstance(each, Tensor)]
    own = set(map(node_of, leaves))
    is_within = may_be_within and any(
        type(node) is AccumulateGrad and node not in own
        for node in nodes_since(sys.maxsize, list(map(node_of, tensors)))
    )
    if not is_within:
        returned = containers.tree_map_only(Tensor, Tensor.detach, returned)
    tracked = [each if each.requires_grad else None for each in outputs]
    return Linearization(returned, leaves, tracked, None, is_within)


class Pullback:
    """`func` at `primals`: its `output` and `aux`, and its vector-Jacobian product when called."""

    def __init__(self, caller: str, func: Callable[..., Any], primals: Any, has_aux: bool) -> None:
        inputs, self._form = tensors_of(caller, "the differentiated inputs", primals)
        if wrong := [each.dtype for each in inputs if not each.dtype.is_differentiable]:
            raise RuntimeError(
                f"{caller}: cannot differentiate by {wrong[0]}; convert it with float()"
            )

        def flat(*leaves: Tensor) -> tuple[Sequence[Tensor], Any]:
            pair = split_aux(caller, func(*self._form.unflatten(leaves)), has_aux)
            return tensors_of(caller, "the outputs", pair[0])[0], pair

        self._caller, self._graph = caller, linearize(flat, inputs)
        self.output, self.aux = self._graph.returned

    def __call__(self, cotangents: Any, retain_graph: bool = True) -> Any:
        seeds, form = tensors_of(self._caller, "the cotangents", cotangents)
        if form != containers.tree_structure(self.output):
            raise RuntimeError(f"{self._caller}: the cotangents must be nested like the outputs")
        return self._form.unflatten(self._graph.pull_back(seeds, retain_graph))


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from gradients of that to a gradient for each primal.

    With `has_aux`, `func` returns `(output, aux)`, and `aux` comes third.
    """
    pullback = Pullback("vjp", func, primals, has_aux)
    return (pullback.output, pullback, pullback.aux) if has_aux else (pullback.output, pullback)


def of_chosen(
    caller: str, func: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: Any
) -> tuple[Callable[[Any], Any], Any]:
    """`func` as a function of the arguments at `argnums` alone, and their values."""
    given = argnums if isinstance(argnums, tuple) else (argnums,)
    places = [
        at % len(args) for at in given if isinstance(at, int) and -len(args) <= at < len(args)
    ]
    if not given or len(set(places)) != len(given):
        raise RuntimeError(
            f"{caller}: argnums must name distinct positional arguments, of which there are "
            f"{len(args)}; got {argnums!r}"
        )

    def partial(chosen: Any) -> Any:
        changed = dict(zip(places, chosen if isinstance(argnums, tuple) else [chosen], strict=True))
        return func(*(changed.get(at, each) for at, each in enumerate(args)), **kwargs)

    return partial, tuple(args[at] for at in places) if given is argnums else args[places[0]]


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `func` for its arguments at `argnums`, and its value.

    `func` returns one real number, or with `has_aux` that and anything else.
    """

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        partial, chosen = of_chosen("grad", func, argnums, args, kwargs)
        pullback = Pullback("grad", partial, (chosen,), has_aux)
        value = pullback.output
        if not isinstance(value, Tensor) or value.ndim or value.dtype.is_complex:
            raise RuntimeError(
                "grad: the function must return a real tensor of no dimensions; reduce it, or use "
                "vjp or jacrev, or pass has_aux=True if it returns more"
            )
        (gradient,) = pullback(ones_like(value), retain_graph=False)
        return gradient, (value, pullback.aux) if has_aux else value

    return differentiated


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `func` for its arguments at `argnums`.

    `func` returns one real number. With `has_aux` it returns `(number, aux)`, and the new function
    `(gradient, aux)`.
    """
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated
