"""What a model keeps from one call to the next."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeAlias

from ctorch.frontend.tensor import Tensor
from ctorch.nn import Module
from ctorch.onnx._ports import named_tensors
from ctorch.plan import Plan, passes
from ctorch.plan._arguments import leaves_of, map_leaves

Holder: TypeAlias = MutableMapping[str, Any]


def _attributes(model: object) -> Iterator[tuple[str, Holder, str]]:
    """Each buffer and plain attribute of a module: its full name, its dict and its key."""
    built_in = vars(Module())
    for prefix, module in model.named_modules() if isinstance(model, Module) else ():
        for holder in module._buffers, vars(module):
            for key in list(holder):
                if key not in built_in:
                    yield f"{prefix}.{key}" if prefix else key, holder, key


def held_tensors(model: object) -> list[tuple[str, Tensor]]:
    """The named tensors of a module's buffers and plain attributes, also inside containers."""
    return [x for name, holder, key in _attributes(model) for x in named_tensors(name, holder[key])]


def _tensors_in(tree: Any) -> list[Tensor]:
    return [each for each in leaves_of(tree) if isinstance(each, Tensor)]


def with_tensors(tree: Any, tensors: Sequence[Any]) -> Any:
    """`tree`, with these in the places of its tensors."""
    remaining = iter(tensors)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Tensor) else leaf, tree)


def _rebound(before: Sequence[tuple[Holder, str, list[Tensor]]]) -> dict[Tensor, Tensor]:
    """The tensor that has taken the place of each old one, if it did so in all its places."""
    successors: dict[Tensor, set[Tensor]] = defaultdict(set)
    for holder, key, olds in before:
        news = _tensors_in(holder.get(key))
        for old, new in zip(olds, news if len(news) == len(olds) else olds, strict=True):
            successors[old].add(new)
    return {old: new for old, (new, *more) in successors.items() if not more and _fits(old, new)}


def writing_in_place(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `model`, and turn an assignment like `self.hidden = new` into a write in place."""
    before = [(holder, key, _tensors_in(holder[key])) for _, holder, key in _attributes(model)]
    result = model(*args, **kwargs)
    copies = {old: new.clone() for old, new in _rebound(before).items()}
    if copies:  # the result may be one of the old tensors
        result = map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else x, result)
    for old, new in copies.items():
        old.copy_(new)
    return result


@contextmanager
def forgetting_state(model: object) -> Iterator[None]:
    """After the block, a module's tensors have their earlier values, where those could be state."""
    before = [(holder, key, _tensors_in(holder[key])) for _, holder, key in _attributes(model)]
    copies = {old: old.clone() for _, _, olds in before for old in olds}
    yield
    rebound = _rebound(before)
    for holder, key, olds in before:
        news = _tensors_in(holder.get(key))
        if olds and len(news) == len(olds):
            pairs = zip(olds, news, strict=True)
            kept = [copies[old] if old is new or old in rebound else new for old, new in pairs]
            holder[key] = with_tensors(holder[key], kept)


def held_objects(model: object) -> dict[str, object]:
    """The user's own objects among a module's attributes, such as a cache that is no module."""
    return {name: holder[key] for name, holder, key in _attributes(model) if _is_own(holder[key])}


def _is_own(value: object) -> bool:
    if isinstance(value, Tensor | Module | type) or not hasattr(value, "__dict__"):
        return False
    package = type(value).__module__.partition(".")[0]
    return isinstance(value, SimpleNamespace) or package not in sys.stdlib_module_names


def held_numbers(model: object) -> dict[str, tuple[Holder, str, float]]:
    """The Python numbers of a module, and of the objects that it holds, each with its place."""
    places = list(_attributes(model))
    for name, each in held_objects(model).items():
        places += [(f"{name}.{field}", vars(each), field) for field in vars(each)]
    return {
        name: (holder, key, holder[key])
        for name, holder, key in places
        if type(holder[key]) in (bool, int, float)
    }


def _fits(old: Tensor, new: Tensor) -> bool:
    is_alike = (new.shape, new.dtype) == (old.shape, old.dtype)
    return new is not old and is_alike and old.is_contiguous()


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
