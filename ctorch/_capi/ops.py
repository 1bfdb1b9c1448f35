"""Calling any op by its Python name."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable
from typing import Any

import ctorch
from ctorch._capi.boundary import Pointer, arguments_at, array_at, exported, give
from ctorch.dispatch import OPS
from ctorch.frontend.calling import calls
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_data

_HOMES_OF_OPS = ("", "nn.functional.", "Tensor.", "linalg.", "nn.init.")


@exported
def call(name: str, args: Pointer, arg_count: int, results: Pointer, result_count: int) -> None:
    function = _function_named(name)
    positional, named = arguments_at(args, arg_count, "args")
    places = array_at(results, result_count, "results")
    if name.startswith("Tensor.") and not (positional and isinstance(positional[0], Tensor)):
        raise TypeError(f"the first argument of {name} must be the tensor")
    try:
        returned = function(*positional, **named)
    except AttributeError as error:  # how Python code meets a number where it expects a tensor
        raise TypeError(f"{name}: an argument has the wrong type ({error})") from error
    if result_count:
        values = returned if isinstance(returned, tuple | list) else [returned]
        if len(values) != result_count:
            raise ValueError(
                f"{name} gave {len(values)} results, but `result_count` is {result_count}"
            )
        give(places, [_as_tensor(name, each) for each in values])


@functools.cache
def _function_named(name: str) -> Callable[..., Any]:
    found = _member(name)
    if isinstance(found, property):
        return found.__get__
    if callable(found):
        return found
    if "." in name and name in OPS:  # a plugin's, from define_op
        return functools.partial(_call_defined, OPS[name])
    last = name.rpartition(".")[2]
    paths = [
        home + match
        for home in _HOMES_OF_OPS
        for match in difflib.get_close_matches(last, dir(_member(home[:-1])), 1, 0.8)
        if not match.startswith("_")
    ]
    exact = [path for path in paths if path.rpartition(".")[2] == last]
    hint = f"did you mean {' or '.join(exact or paths)}?" if paths else "use its path in Python"
    raise ValueError(f"there is no function ctorch.{name}; {hint}")


def _call_defined(op: Any, *arguments: Any) -> Any:
    if len(arguments) != len(op.operands) + len(op.attributes):
        raise TypeError(f"{op.signature} cannot take {len(arguments)} arguments")
    return calls.call(op, *arguments)


def _member(path: str) -> Any:
    """What a public path below `ctorch` names, or None. Indexing has only special names."""
    found: Any = ctorch
    for part in filter(None, path.split(".")):
        is_public = not part.startswith("_") or part in ("__getitem__", "__setitem__")
        # The top's `__all__` leaves out the subpackages, which a star import should not load.
        names = dir(found) if found is ctorch else getattr(found, "__all__", [part])
        if not is_public or part not in names:
            return None
        found = getattr(found, part, None)
    return None if path.startswith("frontend") else found


def _as_tensor(name: str, value: Any) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, int | float):
        return from_data(value, ctorch.float64 if isinstance(value, float) else None, HOST)
    raise TypeError(
        f"{name} gave a {type(value).__name__}, which is no tensor; a `result_count` of 0 drops it"
    )
