"""Hooks on what the graph saves, and on the gradients of several tensors at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

from ctorch.frontend.autograd.engine import BackwardPass, current_pass
from ctorch.frontend.autograd.graph import Node, RemovableHandle
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.observers import Observer, observing, set_observer
from ctorch.frontend.tensor import Tensor

__all__ = ["Node", "register_multi_grad_hook", "save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """Within the block, the graph keeps `pack_hook(tensor)` in place of each tensor that it saves.

    The backward pass gets the tensor back from `unpack_hook(packed)`. Of nested blocks, only the
    innermost applies.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._earlier: list[Observer | None] = []

    def __enter__(self) -> None:
        self._earlier.append(set_observer("saving", self._pack))

    def __exit__(self, *exception: object) -> None:
        set_observer("saving", self._earlier.pop())

    def _pack(self, node: Node, *_: Sequence[Any]) -> None:
        with observing("saving", None):  # the hook's own ops must not call it again
            for value in node.saved_values():
                value.pack(self.pack_hook, self.unpack_hook)


class save_on_cpu(saved_tensors_hooks):
    """Within the block, the tensors that the graph saves wait in host memory.

    `pin_memory` and `device_type` are hints for faster copies, which change no result.
    """

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(
            lambda tensor: (tensor.device, tensor.cpu()), lambda packed: packed[1].to(packed[0])
        )


class _SeveralHandles(RemovableHandle):
    def __init__(self, handles: Sequence[RemovableHandle]) -> None:
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: Literal["all", "any"] = "all"
) -> RemovableHandle:
    """Call `fn` once in each backward pass that reaches some of `tensors`.

    With mode "all", it gets a list of their gradients, with None for those that the pass does not
    reach. With "any", it gets the first gradient that is known.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: mode must be 'all' or 'any', got {mode!r}")
    tracked = [(place, each) for place, each in enumerate(tensors) if each.requires_grad]
    # The hooks live on the nodes, so holding the nodes themselves would make a cycle.
    orders, count = [node.order for _, each in tracked if (node := node_of(each))], len(tensors)
    passes: WeakKeyDictionary[BackwardPass, tuple[int, dict[int, Tensor]]] = WeakKeyDictionary()

    def arrive(place: int, grad: Tensor) -> None:
        running = current_pass.get()
        if running not in passes:
            reached = {node.order for node in running.nodes()} if mode == "all" else set()
            passes[running] = max(1, sum(order in reached for order in orders)), {}
        expected, grads = passes[running]
        grads[place] = grad
        if len(grads) == expected:
            passes[running] = 0, {}
            fn([grads.get(each) for each in range(count)] if mode == "all" else grad)
        elif not expected:
            grads.clear()

    return _SeveralHandles([each.register_hook(partial(arrive, place)) for place, each in tracked])
