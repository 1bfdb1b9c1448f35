"""The ways to start a backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ctorch.frontend.autograd.engine import BackwardPass
from ctorch.frontend.autograd.graph import Node, Output
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.core import handles
from ctorch.frontend.core.foreign import is_foreign_tensor, type_name
from ctorch.frontend.core.modes import set_grad_enabled
from ctorch.frontend.core.wrappers import refuse_wrappers

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Tensors: TypeAlias = "Tensor | Iterable[Tensor]"
Seeds: TypeAlias = "Tensor | Sequence[Tensor | None] | None"

passes_run = [0]  # by this, a loader tells a step of training from a look at a batch


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of the leaves they depend on, or of `inputs`.

    A tensor of several elements needs a seed of its shape in `grad_tensors`. Saved tensors are
    freed unless `retain_graph`; `create_graph` records the pass, for higher derivatives.
    """
    if inputs is None:
        _run("backward", tensors, grad_tensors, retain_graph, create_graph, None)
        return
    receivers = {_node("backward", "an input", each): each for each in as_tuple(inputs)}
    done = _run("backward", tensors, grad_tensors, retain_graph, create_graph, list(receivers))
    with set_grad_enabled(create_graph):
        for node, grad in done.captured.items():
            if not receivers[node].retains_grad:
                done.accumulate(receivers[node], grad)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """`autograd.grad`, for one seed of each output."""
    if not only_inputs:
        raise ValueError("grad: only_inputs must be True; use backward() to reach other leaves")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True contradicts allow_unused=False")
    inputs = as_tuple(inputs)
    nodes = [_node("grad", "an input", each) for each in inputs]
    captured = _run("grad", outputs, grad_outputs, retain_graph, create_graph, nodes).captured
    grads = [captured.get(node) for node in nodes]
    for position, (each, found) in enumerate(zip(inputs, grads, strict=True)):
        if found is not None:
            grads[position] = found if create_graph else found.detach()
        elif materialize_grads:
            grads[position] = each.new_zeros(each.shape, requires_grad=create_graph)
        elif not allow_unused:
            raise RuntimeError(
                f"grad: input {position} appears to not have been used in the graph. Pass "
                "allow_unused=True to get None for it"
            )
    return tuple(grads)


def grad_values(output: Tensor, inputs: Tensors, seed: Tensor | None = None) -> tuple[Any, ...]:
    """The gradient of `output` for each of `inputs`, or None for one that it does not depend on.

    No `grad` attribute changes. An output of several elements needs a `seed` of its shape.
    """
    inputs = as_tuple(inputs)
    tracked = [each for each in inputs if each.requires_grad]
    if not (tracked and output.requires_grad):
        return (None,) * len(inputs)
    grads = iter(grad(output, tracked, seed, allow_unused=True))
    return tuple(next(grads) if each.requires_grad else None for each in inputs)


def _run(
    caller: str,
    outputs: Tensors,
    seeds: Seeds,
    retain_graph: bool | None,
    create_graph: bool,
    targets: list[Node] | None,
) -> BackwardPass:
    outputs = as_tuple(outputs)
    given = (None,) * len(outputs) if seeds is None else as_tuple(seeds)
    if len(given) != len(outputs):
        raise RuntimeError(f"{caller}: got {len(outputs)} outputs but {len(given)} seeds")
    if targets is not None and not targets:
        raise RuntimeError(f"{caller}: `inputs` is empty; name at least one tensor")
    roots, checked = [], []
    for position, output in enumerate(outputs):
        roots.append(_node(caller, "the output", output))
        checked.append(_seed(caller, output, given[position]))
    for target in targets or ():
        if type(target) is Output:
            target.source.check_target(target.index, roots)
    backward_pass = BackwardPass(
        create_graph if retain_graph is None else retain_graph,
        create_graph,
        None if targets is None else set(targets),
        accumulates=caller == "backward",
    )
    passes_run[0] += 1
    backward_pass.run(roots, checked)
    return backward_pass


def as_tuple(tensors: Any) -> tuple[Any, ...]:
    is_one = isinstance(tensors, handles.Tensor) or is_foreign_tensor(tensors)
    return (tensors,) if is_one else tuple(tensors)


def _node(caller: str, role: str, tensor: Tensor) -> Node:
    if not isinstance(tensor, handles.Tensor):
        raise TypeError(f"{caller}: {role} must be a tensor, got {type_name(tensor)}")
    node = node_of(tensor)
    if node is None:
        refuse_wrappers(caller, [tensor])
        raise RuntimeError(
            f"{caller}: {role} does not require grad and does not have a grad_fn. Set "
            "requires_grad=True on the leaves, and compute it outside no_grad"
        )
    return node


def _seed(caller: str, output: Tensor, seed: Tensor | None) -> Tensor:
    shape = output._handle.shape
    if seed is None:
        if shape and output.numel() != 1:
            raise RuntimeError(
                f"{caller}: grad can be implicitly created only for scalar outputs, and this one "
                f"has shape {list(shape)}. Reduce it, or pass a gradient of that shape"
            )
        if output._key.dtype.is_complex:
            raise RuntimeError(
                f"{caller}: grad can be implicitly created only for real scalar outputs, and this "
                f"one is {output.dtype.name}. Take its abs() or real part, or pass a gradient"
            )
        return output._full_like(shape, 1.0)
    if not isinstance(seed, handles.Tensor):
        raise TypeError(f"{caller}: a seed must be a tensor or None, got {type_name(seed)}")
    if seed.shape != shape or seed.device is not output.device:
        raise RuntimeError(
            f"{caller}: the seed has shape {list(seed.shape)} on {seed.device}, but the output "
            f"has shape {list(shape)} on {output.device}"
        )
    if seed.dtype.is_complex != output.dtype.is_complex:
        raise RuntimeError(
            f"{caller}: the seed is {seed.dtype.name} and the output {output.dtype.name}; both "
            "must be complex, or neither"
        )
    return seed
