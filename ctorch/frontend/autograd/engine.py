"""The backward pass: a loop over the nodes, from the newest to the oldest."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from functools import partial
from heapq import heappop, heappush
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

from ctorch.dispatch.spec import memory_order
from ctorch.frontend.autograd.anomaly import AnomalyDetector
from ctorch.frontend.autograd.graph import AccumulateGrad, Edges, Hooks, Node, Output, nodes_since
from ctorch.frontend.autograd.observers import get_observers, visitor
from ctorch.frontend.autograd.partial import PartialGradient, added, dense
from ctorch.frontend.autograd.streams import in_order_with_forward, left_streams
from ctorch.frontend.core import handles
from ctorch.frontend.core.deferral import compiling, unfinished
from ctorch.frontend.core.modes import USUAL_OVERRIDES, call_with, get_mode, set_mode

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Grads: TypeAlias = "tuple[Tensor | None, ...]"

# Past this many waiting gradients, copying a leaf's is cheaper than looking for an alias of it.
_MOST_SEARCHED = 64


class BackwardPass:
    """One walk of the graph.

    With `targets`, only the paths to those nodes are followed, and their gradients are collected
    in `captured`. With `accumulates`, each leaf that is reached adds its own to its `grad` instead.
    """

    def __init__(
        self,
        retain_graph: bool,
        create_graph: bool,
        targets: Collection[Node] | None = None,
        accumulates: bool = True,
    ) -> None:
        self.captured: dict[Node, Tensor] = {}
        self._retain_graph = retain_graph
        self._create_graph = create_graph
        self._targets = targets
        self.accumulates = accumulates
        self._detector: AnomalyDetector | None = get_observers().get("anomaly")  # type: ignore[assignment]
        self._visit = visitor.get()
        self._roots: Sequence[Node] = ()
        self._pending: dict[Node, Any] = {}
        self._ready: list[tuple[float, Node]] = []
        self._leaf_ranks: dict[Node, float] | None = None
        # Memory that someone else can reach, by its version counter. A leaf must copy such a
        # gradient; any other it can keep as it is.
        self._shared: dict[int, handles.VersionCounter] = {}

    def run(self, roots: Sequence[Node], seeds: Sequence[Tensor]) -> None:
        if not left_streams:
            return self._run_or_defer(roots, seeds)
        with in_order_with_forward(roots):
            self._run_or_defer(roots, seeds)

    def _run_or_defer(self, roots: Sequence[Node], seeds: Sequence[Tensor]) -> None:
        compiled = compiling.get() or unfinished.get()
        if compiled is None or self._create_graph or self._targets is not None or self._detector:
            self._run(roots, seeds)
        else:
            compiled.backward(partial(self._run, roots, seeds), roots, seeds, self._retain_graph)

    def _run(self, roots: Sequence[Node], seeds: Sequence[Tensor]) -> None:
        mode = get_mode()
        set_mode(mode.below_autocast(self._create_graph))
        token = current_pass.set(self)
        try:
            self._roots = roots
            self.share(seeds)
            for position, root in enumerate(roots):
                self._send(root, seeds[position])
            self._walk(None if self._targets is None else _leading_to(self._targets, roots))
            if self._detector is not None:
                self._detector.check_outputs(roots)
        finally:
            if self._visit is not None:
                self._visit(self, None)
            current_pass.reset(token)
            set_mode(mode)

    def nodes(self) -> Collection[Node]:
        """The nodes that this pass visits, if each gets a gradient."""
        if self._targets is None:
            return nodes_since(sys.maxsize, self._roots)
        return _leading_to(self._targets, self._roots)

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
        elif self._is_unshared(grad) and _laid_out_like(grad, tensor):
            self._shared[id(grad._version_counter)] = grad._version_counter
            if grad._history is not None:  # a view, which would hold on to its base
                grad = handles.wrap(grad._handle, grad._key, grad._version_counter)
            tensor._grad = grad
        else:
            tensor._grad = tensor._empty_like().copy_(grad)

    def _walk(self, wanted: set[Node] | None) -> None:
        # A node is older than every node that feeds it a gradient, so when it is the newest one
        # waiting, its gradient is complete. No dependencies need counting.
        ready, pending, send = self._ready, self._pending, self._send
        targets, detector, visit = self._targets or (), self._detector, self._visit
        while ready:
            node = heappop(ready)[1]
            grad = pending.pop(node)
            if type(grad) is PartialGradient and (
                not node.takes_partial_gradients or node.hooks is not None or node in targets
            ):
                grad = grad.total()
            if visit is not None:
                visit(self, node)
            if node.hooks is not None:
                grad = self._run_hooks(node.hooks, grad)
            edges = node.edges
            if wanted is not None and not (self.accumulates and type(node) is AccumulateGrad):
                if node in targets:
                    self.captured[node] = grad
                    self.share([grad])
                edges = [edge if edge in wanted else None for edge in edges]
                if not any(edges):
                    continue
            if type(node) is AccumulateGrad:
                if wanted is None or node in targets:
                    self._reach_leaf(node, grad)
            elif type(node) is Output:
                self._send_to_source(node, grad)
            else:
                if node.is_builtin and node.hooks is None and detector is None:
                    grads = node.backward(grad, edges)
                else:
                    grads = self._run_with_user_code(node, grad, edges)
                if not self._retain_graph:
                    node.release()
                for edge, grad in zip(edges, grads):  # noqa: B905 (a keyword doubles its cost)
                    if edge is not None and grad is not None:
                        send(edge, grad)
                del grads  # or it would outlive a leaf's hook that frees one of them

    def _run_with_user_code(self, node: Node, grad: Any, edges: Edges) -> Sequence[Any]:
        """`node.backward`, where that is the user's, has hooks around it, or is being checked."""
        outputs = self._before_node(node, tuple(grad) if type(grad) is list else (grad,))
        if all(each is None for each in outputs):
            return ()
        # In the user's code, subclasses override functions as they do anywhere.
        overrides = None if node.is_builtin else USUAL_OVERRIDES
        given = list(outputs) if type(grad) is list else outputs[0]
        backward = partial(call_with, overrides, node.backward, given, edges)
        grads = backward() if self._detector is None else self._detector.run(node, backward)
        if not node.is_builtin:
            self.share([*grads, *outputs])
        return self._after_node(node, grads, outputs)

    def _before_node(self, node: Node, outputs: Grads) -> Grads:
        for hook in list(node.hooks.before_node.values()) if node.hooks else ():
            outputs = self._through_hook(hook, outputs)
        return outputs

    def _after_node(self, node: Node, grads: Sequence[Any], outputs: Grads) -> Sequence[Any]:
        for hook in list(node.hooks.after_node.values()) if node.hooks else ():
            inputs = tuple(map(_fitted, node.edges, grads))
            grads = self._through_hook(hook, inputs, outputs)
        return grads

    def _through_hook(self, hook: Callable[..., Any], grads: Grads, *others: Grads) -> Grads:
        """`grads`, or what the hook of a node returns in their place."""
        returned = call_with(USUAL_OVERRIDES, hook, grads, *others)
        changed = grads if returned is None else tuple(returned)
        if len(changed) != len(grads):
            raise RuntimeError(
                f"a hook on a grad_fn returned {len(changed)} gradients; return None or a tuple of "
                f"{len(grads)}"
            )
        for new, old in zip(changed, grads, strict=True):
            if new is not None and old is not None:
                _check_hook_result(new, old)
        self.share([*grads, *changed, *chain(*others)])
        return changed

    def _send(self, node: Node, grad: Any) -> None:
        if type(grad) is PartialGradient:
            if grad.shape != node.shape or grad.key is not node.key:
                return self._send(node, grad.total())
        else:
            if grad._handle.shape != node.shape:
                grad = grad.sum_to_size(node.shape)
            if grad._key is not (key := node.key):
                if grad._key.dtype.is_complex and not key.dtype.is_complex:
                    grad = grad.real
                is_there = grad._key.device is key.device  # `to` is faster with a dtype alone
                grad = grad.to(key.dtype) if is_there else grad.to(key.device, key.dtype)
        earlier = self._pending.get(node)
        if earlier is None:
            self._pending[node] = grad
            if node.edges and node.hooks is None and node.is_builtin:
                heappush(self._ready, (node.order, node))
            else:
                self._enqueue(node)
        elif type(earlier) is PartialGradient or type(grad) is PartialGradient:
            self._pending[node] = added(earlier, grad)
        else:
            self._pending[node] = earlier + grad

    def _send_to_source(self, output: Output, grad: Tensor) -> None:
        source = output.source
        if source not in self._pending:
            self._enqueue(source)
            self._pending[source] = [None] * source.result_count
        grads = self._pending[source]
        earlier = grads[output.index]
        grads[output.index] = grad if earlier is None else earlier + grad

    def _enqueue(self, node: Node) -> None:
        """Leaves are the oldest nodes, so they would come last. Move them up if that could show."""
        ranks = self._leaf_ranks
        if ranks is None:
            # It shows if user code runs, or if a waiting gradient would be a leaf's second.
            leaf = node.tensor() if type(node) is AccumulateGrad else None
            if node.hooks is None and node.is_builtin and (leaf is None or leaf._grad is None):
                return heappush(self._ready, (node.order, node))
            ranks = self._leaf_ranks = _leaf_ranks(self._roots)
            self._ready[:] = sorted((ranks.get(each, rank), each) for rank, each in self._ready)
        heappush(self._ready, (ranks.get(node, node.order), node))

    def _is_unshared(self, grad: Tensor) -> bool:
        """Whether nobody else can reach the memory of `grad`, nor will read it after a hook has."""
        counter = grad._version_counter
        if id(counter) in self._shared:
            return False
        if self._leaf_ranks is None:  # no user code runs during this pass
            return True
        return len(self._pending) <= _MOST_SEARCHED and not any(
            type(each) is PartialGradient or (each is not None and each._version_counter is counter)
            for waiting in self._pending.values()
            for each in (waiting if type(waiting) is list else (waiting,))
        )

    def _reach_leaf(self, node: AccumulateGrad, grad: Tensor) -> None:
        tensor = node.tensor()
        if tensor is not None and tensor._history is node:  # it may have been frozen since
            outputs = (grad,) if node.hooks is None else self._before_node(node, (grad,))
            if outputs[0] is not None:
                with node.lock:
                    self.accumulate(tensor, outputs[0])
            if node.hooks is not None:
                for hook in list(node.hooks.after_accumulating.values()):
                    call_with(USUAL_OVERRIDES, hook, tensor)
                self._after_node(node, (), outputs)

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


current_pass: ContextVar[BackwardPass] = ContextVar("ctorch_backward_pass")


def _fitted(edge: Node | None, grad: Any) -> Tensor | None:
    """`grad` as `edge` will get it."""
    if edge is None or grad is None:
        return None
    return dense(grad).sum_to_size(edge.shape).to(edge.key.device, edge.key.dtype)


def _leaf_ranks(roots: Sequence[Node]) -> dict[Node, float]:
    """For each leaf, the place in the order that follows the last node to feed it."""
    last_feeders: dict[Node, int] = {}
    seen, stack = set(roots), list(roots)
    while stack:
        node = stack.pop()
        for edge in node.edges:
            if type(edge) is AccumulateGrad:
                last_feeders[edge] = max(node.order, last_feeders.get(edge, node.order))
            elif edge is not None and edge not in seen:
                seen.add(edge)
                stack.append(edge)
    return {leaf: order + 0.5 for leaf, order in last_feeders.items()}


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
    is_contiguous = tensor._key.backend.is_contiguous
    if is_contiguous(tensor._handle):
        return is_contiguous(grad._handle)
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
