"""Forward-mode derivatives: dual tensors, which carry a tangent beside their value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ctorch.frontend.calling.mutation import COPY_
from ctorch.frontend.calling.redispatch import redispatch
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.core.memory_formats import contiguous_format
from ctorch.frontend.core.modes import inference_depth
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.wrappers import lifted, parts_of
from ctorch.frontend.ops.creation import zeros_like
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.levels import Level, split_aux, tensors_of
from ctorch.frontend.transforms.reverse import linearize


class Dual(Level):
    """Wraps a value and its tangent, which have one layout so that any view suits both.

    No op declares a forward rule. Its gradient rule is linear in the result's gradient, and the
    transpose of that map, which is the rule's own gradient, takes tangents to the result's tangent.
    """

    name = "dual"
    carries_tangents = True
    is_open = True  # a tensor that outlives its level is only its value

    def __init__(self) -> None:
        super().__init__()
        self._inference_depth = inference_depth()

    def _is_carrying(self) -> bool:
        """Whether ops get tangents. Only an `inference_mode` block within this level stops that."""
        return self.is_open and inference_depth() <= self._inference_depth

    def pair(self, caller: str, primal: Tensor, tangent: Tensor) -> Tensor:
        """The dual tensor of a user's `primal` and `tangent`."""
        if primal.shape != tangent.shape or not primal.dtype.is_differentiable:
            raise RuntimeError(
                f"{caller}: a tangent needs a floating-point tensor of its shape, got "
                f"{list(tangent.shape)} for {primal.dtype.name} {list(primal.shape)}"
            )
        return self._joined(primal, tangent.to(primal.dtype))

    def tangent_of(self, value: Tensor) -> Tensor:
        """The tangent of `value`, which is zero unless it is a dual tensor of this level."""
        return parts_of(value)[1] if self.owns(value) else zeros_like(value)

    def call(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        primals = self.unwrap(arguments)
        if not self._is_carrying():
            return redispatch(op, *primals)
        if op is COPY_:
            return self._write(*arguments)
        if isinstance(op, ViewOperation):
            tangent = redispatch(op, self.tangent_of(arguments[0]), *arguments[1:])
            return self.of(redispatch(op, *primals), tangent)
        if op.mutated or op.records_decomposition:
            return NotImplemented
        if op.gradient is None:
            return redispatch(op, *primals)
        return self._through_the_gradient(op, arguments)

    def lift(self, like: Tensor, fresh: Tensor) -> Tensor:
        primal, tangent = parts_of(like)
        if not (self._is_carrying() and fresh.dtype.is_differentiable):
            return lifted(primal, fresh)
        return self.of(lifted(primal, fresh), lifted(tangent, zeros_like(fresh)))

    def detach(self, tensor: Tensor) -> Tensor:
        return parts_of(tensor)[0].detach()

    def _joined(self, primal: Tensor, tangent: Tensor) -> Tensor:
        # The tangent is copied, since a gradient rule may pass on the very tensor that it got.
        return self.of(primal.contiguous(), tangent.clone(memory_format=contiguous_format))

    def _write(self, target: Tensor, source: Tensor) -> None:
        if self.owns(target):
            redispatch(COPY_, self.tangent_of(target), self.tangent_of(source))
        elif target.dtype.is_differentiable:
            raise self.refuse_write("copy_")
        redispatch(COPY_, *self.unwrap((target, source)))

    def _through_the_gradient(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        leaves, form = containers.tree_flatten(arguments[: len(op.operands)])
        duals = [each for each in leaves if self.owns(each)]

        def run(*primals: Tensor) -> tuple[Sequence[Tensor], Any]:
            given = iter(primals)
            operands = form.unflatten(next(given) if self.owns(each) else each for each in leaves)
            result = redispatch(op, *operands, *arguments[len(op.operands) :])
            results = result if type(result) is tuple else (result,)
            return [each for each in results if _is_differentiable(each)], result

        with self.entered():
            first = linearize(run, self.unwrap(duals))
            results = first.returned if type(first.returned) is tuple else (first.returned,)
            seeds = [zeros_like(each) for each in results if _is_differentiable(each)]
            second = linearize(lambda *seeds: (first.pull_back(seeds), None), seeds)
        tangents = iter(second.pull_back(list(map(self.tangent_of, duals)), retain_graph=False))
        return containers.tree_map_only(
            _is_differentiable, lambda each: self._joined(each, next(tangents)), first.returned
        )


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype.is_differentiable


def jvp(
    func: Callable[..., Any],
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)`, and how that changes as the primals move along `tangents`.

    With `strict`, an output that does not depend on them is an error. With `has_aux`, `func`
    returns `(output, aux)`, and `aux` comes third.
    """
    values, form = tensors_of("jvp", "the primals", primals)
    directions, other_form = tensors_of("jvp", "the tangents", tangents)
    if not isinstance(primals, tuple) or form != other_form:
        raise RuntimeError("jvp: primals and tangents must be tuples that are nested alike")
    level = Dual()
    duals = [level.pair("jvp", *pair) for pair in zip(values, directions, strict=True)]
    with level.entered():
        output, aux = split_aux("jvp", func(*form.unflatten(duals)), has_aux)
    outputs = tensors_of("jvp", "the outputs", output)[0]
    if strict and not all(map(level.owns, outputs)):
        raise RuntimeError("jvp: an output does not depend on the primals; drop strict=True")
    results = level.unwrap(output), containers.tree_map(level.tangent_of, output)
    return (*results, level.unwrap(aux)) if has_aux else results
