"""How a wrapper's handler runs an op on the tensors inside, so that autograd records it."""

from __future__ import annotations

from typing import Any

from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import view
from ctorch.frontend.calling.mutation import COPY_, write
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.core.pytree import containers


def redispatch(op: Operation, *arguments: Any) -> Any:
    """`call`, which also makes a view an alias of its base, and a write a step of the graph."""
    if isinstance(op, ViewOperation):
        return view(op, *arguments)
    if op is COPY_:
        write("copy_", *arguments)
        return None
    if op.mutated and is_grad_enabled() and containers.tree_any(_is_tracked, arguments):
        raise RuntimeError(f"{op.name}: this write has no gradient; run it under no_grad")
    return call(op, *arguments)


def _is_tracked(value: Any) -> bool:
    return getattr(value, "requires_grad", False)
