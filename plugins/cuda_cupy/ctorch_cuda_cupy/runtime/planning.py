"""Kernels that decide everything on their first call with given layouts, and remember it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any, TypeAlias, cast

from ctorch.dispatch import preferences
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, empty

Routine: TypeAlias = Callable[..., Any]
Planner: TypeAlias = Callable[..., Routine]

_MOST_ROUTINES = 2048  # of one planner


class Routines(dict[tuple[Any, ...], Routine]):
    """A planner's routines, by its arguments and then the preferences that it planned under."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    def __missing__(self, key: tuple[Any, ...]) -> Routine:
        if len(self) >= _MOST_ROUTINES:
            self.clear()
        self[key] = routine = self._planner(*key[:-1])
        return routine


def planned(planner: Planner) -> Routine:
    """A kernel from a function of its arguments, with a `Layout` in place of each array.

    The planner returns a routine, which is called with the arguments themselves.
    """
    routines = Routines(planner)
    taken = [x for x in signature(planner).parameters.values() if x.kind is not x.KEYWORD_ONLY]
    if all(each.kind is not each.VAR_POSITIONAL and each.default is each.empty for each in taken):
        return _kernel_maker(len(taken))(routines)

    def kernel(*arguments: Any) -> Any:
        key = []
        for each in arguments:  # before Python 3.12, a comprehension costs a call
            key.append(each.layout if type(each) is Array else each)
        key.append(preferences.current)
        return routines[tuple(key)](*arguments)

    return kernel


@cache
def _kernel_maker(count: int) -> Callable[[Routines], Routine]:
    """`planned`'s kernel for a fixed `count` of arguments. It needs no loop and no `*`."""
    names = [f"a{at}" for at in range(count)]
    key = "".join(f"{each}.layout if type({each}) is Array else {each}, " for each in names)
    source = f"""def make(routines):
        def kernel({", ".join(names)}):
            return routines[{key}preferences.current,]({", ".join(names)})
        return kernel"""
    scope = {"Array": Array, "preferences": preferences}
    exec(source, scope)
    return cast(Callable[[Routines], Routine], scope["make"])


def declined(*arguments: Any) -> Any:
    """The routine that passes a call on."""
    return NotImplemented


def first_of(preferred: Routine, fallback: Routine) -> Routine:
    """A kernel that tries two in turn."""

    def kernel(*arguments: Any) -> Any:
        result = preferred(*arguments)
        return fallback(*arguments) if result is NotImplemented else result

    return kernel


def filling(launch: Routine, operands: int, *results: Layout) -> Routine:
    """The routine that passes `launch` its first `operands` arguments, then new `results`."""
    first = results[0]

    # Python calls faster without a `*`, so the commonest counts are written out.
    def from_one(operand: Any, *_: object) -> Array:
        result = empty(first)
        launch(operand, result)
        return result

    def from_two(operand: Any, other: Any, *_: object) -> Array:
        result = empty(first)
        launch(operand, other, result)
        return result

    def one(*arguments: Any) -> Array:
        result = empty(first)
        launch(*arguments[:operands], result)
        return result

    def several(*arguments: Any) -> tuple[Array, ...]:
        made = tuple([empty(layout) for layout in results])
        launch(*arguments[:operands], *made)
        return made

    if len(results) > 1:
        return several
    return from_one if operands == 1 else from_two if operands == 2 else one
