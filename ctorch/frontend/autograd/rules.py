"""Gradient rules, which declare what they read by the names of their parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from operator import itemgetter
from typing import Any, TypeAlias

from ctorch.dispatch import Op
from ctorch.frontend.core import handles

Rule: TypeAlias = Callable[..., Any]
Rules: TypeAlias = tuple[Rule | None, ...] | Rule
Picker: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]

ATTRIBUTE, OPERAND, RESULT, SHAPE, NEEDS = range(5)


@dataclass(frozen=True, slots=True)
class Recipe:
    """What to save for one choice of operands that need gradients, and which rules to run."""

    node_name: str
    reads: tuple[tuple[int, int], ...]  # (kind, position among the arguments or the results)
    steps: tuple[tuple[int, Rule, Picker], ...]  # (operand, rule, its share of what was read)
    joint: Rule | None
    needs_position: int | None  # in `reads`
    holds_values: bool


class Gradient(dict[int, Recipe]):
    """An op's gradient: a `Recipe` for each bit mask of the operands that need one.

    `rules` is a tuple with a rule per operand, or one joint rule that returns a gradient per
    operand (lists flattened). A rule's first parameter is the result's gradient; a list of them,
    with None for unused results, if there are several `differentiable_results`. Its other
    parameters are named after an operand, attribute or result, `<operand>_shape`, or for a joint
    rule `needs`, a bool per operand. Only what is named is saved.

    A rule may leave broadcasting and the dtype as they are: the engine undoes both. One whose
    result is mostly zeros should return `partial.scattered(...)`.
    """

    def __init__(self, op: Op, rules: Rules, differentiable_results: int) -> None:
        self.differentiable_results = differentiable_results
        self._rules = rules
        self._node_name = node_name(op)
        count = len(op.operands)
        self._sources = {
            "needs": (NEEDS, 0),
            **{f"{name}_shape": (SHAPE, i) for i, name in enumerate(op.operands)},
            **{name: (OPERAND, i) for i, name in enumerate(op.operands)},
            **{name: (ATTRIBUTE, i) for i, name in enumerate(op.attributes, count)},
            **{name: (RESULT, i) for i, name in enumerate(op.results)},
        }
        for rule in filter(None, [rules] if callable(rules) else rules):
            if unknown := set(_names_read(rule)) - self._sources.keys():
                raise ValueError(
                    f"a gradient rule of {op.name} reads {', '.join(sorted(unknown))}; "
                    f"it can read {', '.join(self._sources)}"
                )

    def __bool__(self) -> bool:
        return True

    def __missing__(self, mask: int) -> Recipe:
        rules = self._rules
        if callable(rules):
            joint, needed, names = rules, [], list(_names_read(rules))
        else:
            joint = None
            needed = [(i, rule) for i, rule in enumerate(rules) if rule and mask >> i & 1]
            names = list({name: None for _, rule in needed for name in _names_read(rule)})
        reads = tuple(self._sources[name] for name in names)
        steps = tuple((i, rule, _picker(names, _names_read(rule))) for i, rule in needed)
        needs_position = reads.index((NEEDS, 0)) if (NEEDS, 0) in reads else None
        holds_values = any(kind in (OPERAND, RESULT) for kind, _ in reads)
        self[mask] = Recipe(self._node_name, reads, steps, joint, needs_position, holds_values)
        return self[mask]


def holomorphic(rule: Rule) -> Rule:
    """Extend the rule of a real op to complex operands, for which the op has a complex derivative.

    As in PyTorch, the gradient then has the conjugate of that derivative, so that descending it
    lowers a real loss. That is what `rule` gives for the conjugates of the tensors that it reads.
    """

    @wraps(rule)  # for its parameters' names, which say what to save
    def extended(grad: Any, *saved: Any) -> Any:
        if grad._key.dtype.is_complex:
            return rule(grad, *map(conjugate, saved))
        return rule(grad, *saved)

    return extended


def conjugate(value: Any) -> Any:
    """The conjugate of a saved value. Only tensors are ever complex."""
    is_complex = isinstance(value, handles.Tensor) and value._key.dtype.is_complex
    return value.conj_physical() if is_complex else value


def node_name(op: Op) -> str:
    """What `grad_fn` is called, in PyTorch's style: MulBackward0."""
    return "".join(word.capitalize() for word in op.name.split("_")) + "Backward0"


def _picker(names: list[str], wanted: Sequence[str]) -> Picker:
    """A function from the values of `names` to a sequence of those that are `wanted`."""
    positions = [names.index(name) for name in wanted]
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _names_read(rule: Rule) -> tuple[str, ...]:
    code = inspect.unwrap(rule).__code__
    return code.co_varnames[1 : code.co_argcount]
