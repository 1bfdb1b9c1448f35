"""Running one node through the dispatcher, as eager code would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from ctorch.dispatch import OPS, Handle
from ctorch.dispatch.dtypes import dispatch_dtype
from ctorch.dispatch.registry import Key, key_for
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import changed_mode, uncaptured
from ctorch.frontend.tensor import Tensor
from ctorch.plan._ir import WRITE, Node, Steps, Value, map_values
from ctorch.plan._tracer import placeholder_like


def key_of(value: Value) -> Key:
    return key_for(value.device, value.dtype)


def dispatch_key(node: Node) -> Key:
    """What chooses the node's kernels."""
    first = next(iter(node.operands), None) or node.result
    others = [*(each.dtype for each in node.operands), *node.arguments]
    return key_for(first.device, dispatch_dtype(first.dtype, others))


def run_node(node: Node, operands: Sequence[Handle]) -> list[Handle | None]:
    """The results of `node` for a handle per operand, with the strides that the plan expects.

    An op that writes does so in place.
    """
    tensors = [
        handles.wrap(*pair) for pair in zip(operands, map(key_of, node.operands), strict=True)
    ]
    remaining = iter(tensors)
    arguments = map_values(lambda _: next(remaining), node.arguments)
    with uncaptured(), changed_mode(autocast=None):
        results = _results(node, arguments)
    if node.op.mutated:
        return [operands[node.operands.index(target)] for target in node.targets]
    pairs = zip(results, node.results, strict=True)
    return [value and laid_out(tensor._handle, value) for tensor, value in pairs]


def _results(node: Node, arguments: tuple[Any, ...]) -> Sequence[Any]:
    if node.op is WRITE:
        target, source, steps = arguments
        handles.wrap(viewed(target._handle, target._key, steps), target._key).copy_(source)
        return ()
    if (body := node.body) is not None:
        held = dict(zip(body.inputs, [each._handle for each in arguments[0]], strict=True))
        for part in body.nodes:
            results = run_node(part, [held[each] for each in part.operands])
            held.update(zip(part.results, results, strict=True))  # type: ignore[arg-type]
        return [handles.wrap(held[each], key_of(each)) for each in body.outputs]
    returned = call(cast(Operation, node.op), *arguments)
    return returned if type(returned) is tuple else [] if returned is None else [returned]


def viewed(handle: Handle, key: Key, steps: Steps) -> Handle:
    """The view of `handle` that `steps` lead to."""
    for name, attributes in steps:
        for kernel in cast(Operation, OPS[name]).kernels[key]:
            if (view := kernel(handle, *attributes)) is not NotImplemented:
                handle = view
                break
        else:
            handle = call(
                cast(Operation, OPS[name]), handles.wrap(handle, key), *attributes
            )._handle
    return handle


def laid_out(handle: Handle, value: Value) -> Handle:
    """`handle`, or a copy of it if it lacks the strides of `value`."""
    key = key_of(value)
    strides = zip(value.shape, key.backend.strides(handle), value.spec.strides, strict=True)
    if not value.nbytes or all(size == 1 or found == wanted for size, found, wanted in strides):
        return handle
    copy: Tensor = placeholder_like(value)
    with uncaptured():
        return copy.copy_(handles.wrap(handle, key))._handle
