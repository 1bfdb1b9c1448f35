"""Counting the floating-point operations of matrix products, convolutions and attention."""

from __future__ import annotations

import math
import sys
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from types import FrameType
from typing import Any, Self

from ctorch.frontend.autograd.graph import Node, next_order
from ctorch.frontend.autograd.observers import visitor
from ctorch.frontend.calling.interceptors import intercepting
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module

__all__ = ["FlopCounterMode"]

_TOTAL = "Global"


def _attention(query: Tensor, key: Tensor, value: Tensor, uses: tuple[int, int]) -> int:
    """`uses` are how many products run over the width of the keys, and over that of the values."""
    widths = uses[0] * key.shape[-1] + uses[1] * value.shape[-1]
    return math.prod(query.shape[:-1]) * key.shape[-2] * widths


# By op, its multiplications from its result and arguments. Each comes with an addition.
_PRODUCTS: dict[str, Callable[..., int]] = {
    "matmul": lambda result, input, _: result.numel() * input.shape[-1],
    "linear": lambda result, input, *_: result.numel() * input.shape[-1],
    "linear_backward": lambda _, grad, input, weight, needs: (
        grad.numel() * input.shape[-1] * sum(needs[:2])
    ),
    "quantized_linear": lambda result, input, *_: result.numel() * input.shape[-1],
    "gru": lambda _, projected, hidden, *__: projected.numel() * hidden.shape[-1],
    "lstm": lambda _, projected, hidden, *__: projected.numel() * hidden.shape[-1],
    "gru_backward": lambda _, grad, projected, *__: 2 * projected.numel() * grad.shape[-1],
    "lstm_backward": lambda _, grad, last, projected, *__: 2 * projected.numel() * grad.shape[-1],
    "conv2d": lambda result, input, weight, *_: result.numel() * math.prod(weight.shape[1:]),
    "conv2d_backward_input": lambda _, grad, weight, *__: (
        grad.numel() * math.prod(weight.shape[1:])
    ),
    "conv2d_backward_weight": lambda result, grad, *_: grad.numel() * math.prod(result.shape[1:]),
    "attention": lambda _, query, key, value, *__: _attention(query, key, value, (1, 1)),
    "attention_backward": lambda _, grad, query, key, value, *__: _attention(
        query, key, value, (3, 2)
    ),
}
_PRODUCTS |= {f"training_{name}": _PRODUCTS[name] for name in ("attention", "attention_backward")}


def flops_of(op: Operation, arguments: Sequence[Any], result: Any) -> int:
    """The operations of one call of a product, a convolution or attention; 0 for any other op."""
    return 2 * _PRODUCTS[op.name](result, *arguments) if op.name in _PRODUCTS else 0


class FlopCounterMode:
    """Counts operations in a `with` block, in total and for each module, backward pass included.

    Only matrix products, convolutions and attention count, and a multiplication with its addition
    counts as two. With `display`, the block ends by printing the modules down to `depth`. `mods` is
    not needed, since the modules are found as they run.
    """

    def __init__(self, mods: None = None, depth: int = 2, display: bool = True) -> None:
        self.depth, self.display = depth, display
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._names: dict[Module, str] = {}
        # When the running modules changed, on the count that numbers graph nodes, and to which.
        self._changes: list[int] = []
        self._paths: list[tuple[str, ...]] = [()]
        self._nodes: dict[object, Node] = {}  # by backward pass, the node that it is at
        self._outer_visit = visitor.get()
        self._is_inside_product = False
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._counts.clear()
        self._changes, self._paths, self._outer_visit = [], [()], visitor.get()
        self._exits.callback(self._names.clear)
        self._exits.callback(visitor.reset, visitor.set(self._visit))
        self._exits.enter_context(intercepting(self._count))
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()
        if self.display:
            print(self.get_table())

    def get_total_flops(self) -> int:
        """The count for the whole block."""
        return self._counts.get(_TOTAL, Counter()).total()

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """The counts by op, under "Global" and under paths such as "Net.encoder.0"."""
        return {name: dict(counts) for name, counts in self._counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """The counts as text, for the modules down to `depth`."""
        shown = [name for name in self._counts if name.count(".") < (depth or self.depth)]
        return "\n".join(f"{self._counts[name].total():>20,}  {name}" for name in shown)

    def _count(self, op: Operation, arguments: tuple[Any, ...], proceed: Callable[..., Any]) -> Any:
        if self._is_inside_product:
            return proceed()
        paths = self._owners()
        if op.name not in _PRODUCTS:
            return proceed()
        self._is_inside_product = True  # its decomposition must not count again
        try:
            result = proceed()
        finally:
            self._is_inside_product = False
        for name in dict.fromkeys([_TOTAL, *paths]):
            self._counts[name][op.name] += flops_of(op, arguments, result)
        return result

    def _visit(self, backward_pass: object, node: Node | None) -> None:
        if node is None:
            self._nodes.pop(backward_pass, None)
        else:
            self._nodes[backward_pass] = node
        if self._outer_visit is not None:
            self._outer_visit(backward_pass, node)

    def _owners(self) -> tuple[str, ...]:
        """The modules that an op counts for now, which are noted for the node that it may get."""
        paths = tuple(self._running_modules())
        for node in self._nodes.values():
            paths += self._paths[bisect(self._changes, -node.order)]
        if paths != self._paths[-1]:
            self._changes.append(-next_order())
            self._paths.append(paths)
        return paths

    def _running_modules(self) -> Iterator[str]:
        """The paths of the modules on the stack, outermost first. Hooks would slow every call."""
        modules: list[Module] = []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code is Module.__call__.__code__:
                modules.append(frame.f_locals["self"])
            frame = frame.f_back
        for module in reversed(modules):
            if module not in self._names:
                for name, each in module.named_modules(prefix=type(module).__name__):
                    self._names.setdefault(each, name)
            yield self._names[module]
