"""What a model keeps from one call to the next."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from dataclasses import replace
from typing import Any

from ctorch.frontend.tensor import Tensor
from ctorch.nn import Module
from ctorch.plan import Plan, passes
from ctorch.plan._arguments import map_leaves


def held_tensors(model: object) -> list[tuple[str, MutableMapping[str, Any], str]]:
    """Each buffer and plain tensor attribute of a module: its full name, its dict and its key."""
    return [
        (f"{prefix}.{key}" if prefix else key, holder, key)
        for prefix, module in (model.named_modules() if isinstance(model, Module) else ())
        for holder in (module._buffers, vars(module))
        for key, each in holder.items()
        if isinstance(each, Tensor)
    ]


def writing_in_place(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `model`, and turn an assignment like `self.hidden = new` into a write in place."""
    before = [(holder, key, holder[key]) for _, holder, key in held_tensors(model)]
    result = model(*args, **kwargs)
    rebound = [
        (holder, key, old, holder[key].clone())
        for holder, key, old in before
        if _can_take(old, holder.get(key))
    ]
    if rebound:  # the result may be one of the old tensors
        result = map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else x, result)
    for holder, key, old, new in rebound:
        holder[key] = old.copy_(new)
    return result


def _can_take(old: Tensor, new: object) -> bool:
    if not isinstance(new, Tensor) or new is old:
        return False
    return (new.shape, new.dtype) == (old.shape, old.dtype) and old.is_contiguous()


def with_state(plan: Plan, writes_inputs: bool) -> Plan:
    """`plan`, with only the updates that a later run can see, and optionally those of inputs."""
    plan = passes.remove_dead_code(plan)
    counters = {node["counter"] for node in plan.nodes if "counter" in node.op.operands}
    read = {*plan.users(), *plan.kept} - counters
    updates = {
        target: value
        for target, value in plan.updates.items()
        if target.nbytes and (writes_inputs if target in plan.inputs else target in read)
    }
    return replace(plan, updates=updates)
