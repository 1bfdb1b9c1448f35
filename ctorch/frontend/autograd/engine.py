"""The backward pass: a loop over the nodes, from the newest to the oldest."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from ctorch.dispatch.spec import memory_order
from ctorch.frontend.autograd.graph import AccumulateGrad, Hooks, Node, Output, nodes_since
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import USUAL_OVERRIDES, call_with, get_mode, set_mode

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class BackwardPass:
    """One walk of the graph.

    With `targets`, only the paths to those nodes are followed, and their gradients are collected
    in `captured`. Without, every leaf accumulates its own.
    """

    def __init__(
        self, retain_graph: bool, create_graph: bool, targets: Collection[Node] | None = None
    ) -> None:
        self.captured: dict[Node, Tensor] = {}
        self._retain_graph = retain_graph
        self._create_graph = create_graph
        self._targets = targets
        self._pending: dict[Node, Any] = {}
        self._ready: list[tuple[int, Node]] = []
        # Memory that someone else can reach, by its version counter. A leaf must copy such a
        # gradient; any other it can keep as it is.
        self._shared: dict[int, handles.VersionCounter] = {}

    def run(self, roots: Sequence[Node], seeds: Sequence[Tensor]) -> None:
        mode = get_mode()
        set_mode(mode.below_autocast(self._create_graph))
        try:
            self.share(seeds)
            for root, seed in zip(roots, seeds, strict=True):
                self._send(root, seed)
            self._walk(None if self._targets is None else _leading_to(self._targets, roots))
        finally:
            set_mode(mode)

    def share(self, grads: Sequence[Tensor | None]) -> None:
        for grad in grads:
            if grad is not None:
                self._shared[id(grad._version_counter)] = grad._version_counter

    def accumulate(self, tensor: Tensor, grad: Tensor) -> None:
        """Add `grad` to `tensor.grad`, which always has memory of its own."""
        earlier = tensor._grad
        if self._create_graph:
            tensor._grad = grad.clone() if earlier is None else earlier + grad
        elif earlier is not None:
            earlier.add_(grad)
        elif id(grad._version_counter) not in self._shared and _laid_out_like(grad, tensor):
            self._shared[id(grad._version_counter)] = grad._version_counter
            tensor._grad = handles.wrap(grad._handle, grad._key, grad._version_counter)
        else:
            tensor._grad = tensor._empty_like().copy_(grad)

    def _walk(self, wanted: set[Node] | None) -> None:
        # A node is older than every node that feeds it a gradient, so when it is the newest one
        # waiting, its gradient is complete. No dependencies need counting.
        ready, pending, targets, send = self._ready, self._pending, self._targets, self._send
        while ready:
            node = heappop(ready)[1]
            grad = pending.pop(node)
            if node.hooks is not None:
                grad = self._run_hooks(node.hooks, grad)
            edges = node.edges
            if wanted is not None and targets is not None:
                if node in targets:
                    self.captured[node] = grad
                edges = [edge if edge in wanted else None for edge in edges]
                if not any(edges):
                    continue
            if type(node) is AccumulateGrad:
                self._reach_leaf(node, grad)
            elif type(node) is Output:
                self._send_to_source(node, grad)
            else:
                if node.is_builtin:
                    grads = node.backward(grad, edges)
                else:  # the user's code, where subclasses override functions as they do anywhere
                    grads = call_with(USUAL_OVERRIDES, node.backward, grad, edges)
                    self.share([*grads, *(grad if type(grad) is list else [grad])])
                if not self._retain_graph:
                    node.release()
                for edge, grad in zip(edges, grads, strict=False):
                    if edge is not None and grad is not None:
                        send(edge, grad)

    def _send(self, node: Node, grad: Tensor) -> None:
        if grad._handle.shape != node.shape:
            grad = grad.sum_to_size(node.shape)
        if grad._key is not node.key:
            grad = grad.to(node.key.device, node.key.dtype)
        earlier = self._pending.get(node)
        if earlier is None:
            heappush(self._ready, (node.order, node))
            self._pending[node] = grad
        else:
            self._pending[node] = earlier + grad

    def _send_to_source(self, output: Output, grad: Tensor) -> None:
        source = output.source
        if source not in self._pending:
            heappush(self._ready, (source.order, source))
            self._pending[source] = [None] * source.result_count
        grads = self._pending[source]
        earlier = grads[output.index]
        grads[output.index] = grad if earlier is None else earlier + grad

    def _reach_leaf(self, node: AccumulateGrad, grad: Tensor) -> None:
        tensor = node.tensor()
        if tensor is not None and tensor._history is node:  # it may have been frozen since
            with node.lock:
                self.accumulate(tensor, grad)
            if node.hooks is not None:
                for hook in list(node.hooks.after_accumulating.values()):
                    call_with(USUAL_OVERRIDES, hook, tensor)

    def _run_hooks(self, hooks: Hooks, grad: Tensor) -> Tensor:
        for hook in list(hooks.functions.values()):
            self.share([grad])
            changed = call_with(USUAL_OVERRIDES, hook, grad)
            if changed is not None:
                _check_hook_result(changed, grad)
                grad = changed
                self.share([grad])
        retainer = hooks.retainer() if hooks.retainer else None
        if retainer is not None:
            self.share([grad])
            self.accumulate(retainer, grad)
        return grad


def _leading_to(targets: Collection[Node], roots: Sequence[Node]) -> set[Node]:
    """The nodes from which one of `targets` can be reached."""
    oldest = max(target.order for target in targets)
    wanted: set[Node] = set()
    for node in sorted(nodes_since(oldest + 1, roots), key=lambda node: -node.order):
        if node in targets or not wanted.isdisjoint(node.edges):
            wanted.add(node)
    return wanted


def _laid_out_like(grad: Tensor, tensor: Tensor) -> bool:
    """Optimizer kernels want a gradient in its parameter's layout, and writable throughout."""
    if tensor.is_contiguous():
        return grad.is_contiguous()
    order = memory_order(tensor._handle.shape, tensor.stride())
    return grad.permute(order).is_contiguous()


def _check_hook_result(changed: object, grad: Tensor) -> None:
    if not isinstance(changed, handles.Tensor):
        raise TypeError(f"a gradient hook must return a tensor or None, got {type(changed)}")
    if changed.shape != grad.shape or changed._key is not grad._key:
        raise RuntimeError(
            f"a gradient hook returned shape {list(changed.shape)}, {changed._key}; it must keep "
            f"the gradient's shape {list(grad.shape)}, {grad._key}"
        )
