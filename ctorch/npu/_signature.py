"""How the arguments of a call map to a model's inputs, and its outputs to the result."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctorch import Tensor
from ctorch.dispatch.inference import Port
from ctorch.frontend.core.pytree import containers
from ctorch.npu._ports import by_position

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


class Signature:
    """That of a file: inputs by position, by name or as one dict, and a tensor or a tuple."""

    def flatten(
        self, caller: str, ports: Sequence[Port], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Any]:
        """The value for each of `ports`."""
        return by_position(caller, ports, args, kwargs)

    def arrange(self, outputs: list[Tensor]) -> Any:
        """The result of a call."""
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


@dataclass(frozen=True)
class _Input:
    """Stands for the example's tensor that became the input at `position`."""

    position: int


class ModuleSignature(Signature):
    """That of the module or function which was compiled. A file's way of calling works too."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        arrange: Callable[[list[Tensor]], Any],
    ) -> None:
        self._arrange = arrange
        try:
            self._parameters = inspect.signature(function)
            self._parameters.bind(*args, **kwargs)
        except (TypeError, ValueError):
            self._parameters = _ANY_ARGUMENTS
        inputs = map(_Input, itertools.count())
        marked = containers.tree_map(
            lambda leaf: next(inputs) if isinstance(leaf, Tensor) else leaf,
            (tuple(args), dict(kwargs)),
        )
        self._example = self._leaves(*marked)

    def flatten(
        self, caller: str, ports: Sequence[Port], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Any]:
        if not kwargs and len(args) == len(ports) and all(map(_is_array, args)):
            return list(args)
        try:
            given = self._leaves(args, kwargs)
            if given.keys() != self._example.keys():
                odd = ", ".join(sorted(given.keys() ^ self._example.keys()))
                raise TypeError(f"the arguments are not nested like the example's, at {odd}")
        except TypeError as error:
            flat = args[0].values() if len(args) == 1 and isinstance(args[0], Mapping) else args
            if all(map(_is_array, (*flat, *kwargs.values()))):
                return super().flatten(caller, ports, args, kwargs)
            raise TypeError(f"{caller}: {error}") from None
        values = {}
        for path, example in self._example.items():
            if isinstance(example, _Input):
                values[example.position] = given[path]
            elif given[path] is not example and (_is_array(given[path]) or given[path] != example):
                raise ValueError(
                    f"{caller}: {path} was frozen as {example!r} on compiling, got "
                    f"{given[path]!r}; make it a tensor, or compile again"
                )
        return [values[position] for position in range(len(ports))]

    def arrange(self, outputs: list[Tensor]) -> Any:
        return self._arrange(outputs)

    def _leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Each leaf of a call's arguments, by its path from the name of its parameter."""
        bound = self._parameters.bind(*args, **kwargs)
        bound.apply_defaults()
        return {
            name + "".join(map(str, path)): leaf
            for name, tree in bound.arguments.items()
            for path, leaf in containers.tree_leaves_with_path(tree, _is_marker)
        }


def _is_marker(value: Any) -> bool:
    return isinstance(value, _Input)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or isinstance(value, np.generic)
