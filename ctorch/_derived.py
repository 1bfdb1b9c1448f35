"""Functions whose names say all about them, such as `relu_` and `_foreach_add_`.

Each is made from the method of that name when it is first asked for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ctorch
from ctorch import Tensor

_FOREACH = "_foreach_"
# The methods that take a number wherever these take a tensor, and that can write in place.
_METHODS = {"maximum": "clamp_min", "minimum": "clamp_max"}


@functools.cache
def function_named(name: str) -> Callable[..., Any] | None:
    """The function `ctorch.<name>`, or None if no method gives one."""
    stem = name.removeprefix(_FOREACH).removesuffix("_")
    method = _METHODS.get(stem, stem) + ("_" if name.endswith("_") else "")
    if stem.startswith("_") or not callable(getattr(Tensor, method, None)):
        return None
    if name.startswith(_FOREACH):
        function = _over_lists(name, method)
    elif name.endswith("_") and (stem in ctorch.__all__ or stem in ("resize_as", "zero")):
        function = _calling(method)
    else:
        return None
    function.__module__, function.__name__, function.__qualname__ = "ctorch", name, name
    return function


def _calling(method: str) -> Callable[..., Any]:
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The tensor's in-place method of this name."""
        return getattr(input, method)(*args, **kwargs)

    return function


def _over_lists(name: str, method: str) -> Callable[..., Any]:
    def function(tensors: Sequence[Tensor] | float, *args: Any, **kwargs: Any) -> Any:
        """The method of this name for each tensor. An argument that is a list has one for each."""
        arguments = [tensors, *args, *kwargs.values()]
        lengths = {len(each) for each in arguments if isinstance(each, list | tuple)}
        if len(lengths) != 1 or 0 in lengths:
            raise RuntimeError(
                f"{name}: needs lists of one length, which is not 0; got lengths {sorted(lengths)}"
            )
        results = tuple(
            _apply(
                method,
                *(_entry(each, i) for each in (tensors, *args)),
                **{keyword: _entry(each, i) for keyword, each in kwargs.items()},
            )
            for i in range(lengths.pop())
        )
        return tensors if name.endswith("_") else results

    return function


def _entry(argument: Any, i: int) -> Any:
    """A vector stands for a list of numbers, and any other argument is the same for all."""
    is_vector = isinstance(argument, Tensor) and argument.ndim == 1 and len(argument) > 1
    return argument[i] if is_vector or isinstance(argument, list | tuple) else argument


def _apply(method: str, first: Any, *args: Any, **kwargs: Any) -> Any:
    if method == "pow":  # its base may be a number
        return ctorch.pow(first, *args, **kwargs)
    if method == "norm":
        return ctorch.linalg.vector_norm(first, *args[:1], **kwargs)
    if method.startswith("addc") and (len(args) > 2 or "scalars" in kwargs):
        return getattr(first, method)(*args[:2], value=kwargs.get("scalars", args[-1]))
    for keyword in kwargs.keys() & {"scalar", "scalars", "weights"}:
        args = (*args, kwargs.pop(keyword))
    return getattr(first, method)(*args, **kwargs)
