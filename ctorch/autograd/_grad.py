"""`autograd.grad`, which also takes sparse inputs and batches of seeds."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ctorch.frontend.autograd import differentiate
from ctorch.frontend.autograd.differentiate import Seeds, Tensors, as_tuple
from ctorch.frontend.autograd.graph import nodes_since
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.wrappers import parts_of
from ctorch.frontend.ops.sparse.layouts import gradient_for, sparse_handler
from ctorch.frontend.ops.sparse.twins import zeros_of
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.batching import vmap


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to each of `inputs`. No `grad` attribute changes.

    An input that the outputs do not depend on is an error; it gives None with `allow_unused`, and
    zeros with `materialize_grads`. With `is_grads_batched`, the first dimension of the seeds and of
    the results runs over several passes.

    The seeds are `grad_outputs`: one for each output, of its shape, or None for an output of one
    element. `retain_graph` and `create_graph` are as in `backward`. `only_inputs` must be True.
    """
    inputs = as_tuple(inputs)
    targets = [_values_of(x) if sparse_handler(x) and x.requires_grad else x for x in inputs]
    zeros = _zeros_reached(as_tuple(outputs), inputs)
    options = retain_graph, create_graph, only_inputs, allow_unused

    def one_pass(seeds: Seeds) -> tuple[Any, ...]:
        wanted = [*targets, *zeros.values()]
        found = differentiate.grad(
            outputs, wanted, seeds, *options, materialize_grads=materialize_grads
        )
        grads = [
            each if each is None or target is input else gradient_for(input, each)
            for each, target, input in zip(found, targets, inputs, strict=False)
        ]
        for position, dense in zip(zeros, found[len(inputs) :], strict=True):
            grads[position] = dense + grads[position]
        return tuple(grads)

    if not is_grads_batched:
        return one_pass(grad_outputs)
    if any(each is None for each in containers.tree_leaves(grad_outputs)):
        raise RuntimeError("grad: with is_grads_batched=True, each output needs a batch of seeds")
    grads: list[Any] = []

    def used(seeds: Seeds) -> list[Any]:
        grads.extend(one_pass(seeds))
        return [each for each in grads if each is not None]

    batches = iter(vmap(used)(grad_outputs))
    return tuple(None if each is None else next(batches) for each in grads)


def _values_of(sparse: Tensor) -> Tensor:
    if zeros_of(sparse) is None:
        raise NotImplementedError(
            "grad: a sparse input must be a leaf, since the gradient of no other's zeros is kept. "
            "Pass the tensor that it was made of, or use detach().requires_grad_() on it first"
        )
    return parts_of(sparse)[0]


def _zeros_reached(outputs: Sequence[Any], inputs: Sequence[Any]) -> dict[int, Tensor]:
    """By position, the zeros of those sparse leaves whose gradient is dense."""
    zeros = {at: each for at, x in enumerate(inputs) if (each := zeros_of(x)) is not None}
    if not zeros:
        return {}
    reached = set(nodes_since(sys.maxsize, [node_of(x) for x in outputs if isinstance(x, Tensor)]))
    return {at: each for at, each in zeros.items() if node_of(each) in reached}
