"""A compiled module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

from ctorch.nn.modules.module import Module
from ctorch.plan._function import CompiledFunction


def _forwarded(name: str) -> Any:
    def get(self: CompiledModule) -> Any:
        return getattr(self._orig_mod, name)

    return property(get, doc=getattr(Module, name, None).__doc__ if name[0] != "_" else None)


class CompiledModule(Module):
    """What `ctorch.compile` makes of a module. Its calls are compiled; all else is the module's.

    So its parameters and its `state_dict()` have the module's own names. `_orig_mod` is the module.
    """

    _orig_mod: Module
    _compiled: CompiledFunction

    def __init__(self, compiled: CompiledFunction) -> None:
        vars(self).update(_orig_mod=compiled._function, _compiled=compiled)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    forward: Callable[..., Any] = __call__

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod":
            raise AttributeError(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __getitem__(self, index: Any) -> Any:
        return self._orig_mod[index]  # type: ignore[index]

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __reduce__(self) -> Any:
        return self._compiled.__reduce__()

    def __repr__(self) -> str:
        return f"compiled {self._orig_mod!r}"

    def _describe(self) -> str:
        return self._compiled._describe()

    def train(self, mode: bool = True) -> Self:
        """Choose between training and evaluation."""
        self._orig_mod.train(mode)
        return self

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Module]]:
        """The module itself and its descendants, with their paths."""
        return self._orig_mod.named_modules(*args, **kwargs)

    _parameters = _forwarded("_parameters")
    _buffers = _forwarded("_buffers")
    _modules = _forwarded("_modules")
    compile = _forwarded("compile")
    state_dict = _forwarded("state_dict")
    load_state_dict = _forwarded("load_state_dict")
