"""A compiled module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial, update_wrapper
from typing import Any

from ctorch.nn.modules.module import Module
from ctorch.plan._function import CompiledFunction
from ctorch.plan._program import Program


def _forwarded(name: str) -> Any:
    def get(self: CompiledModule) -> Any:
        return getattr(self._orig_mod, name)

    return property(get, doc=getattr(Module, name, None).__doc__ if name[0] != "_" else None)


def _chained(name: str) -> Any:
    """A method that runs the module's own, which may be overridden, and stays compiled."""

    def method(self: CompiledModule, *args: Any, **kwargs: Any) -> CompiledModule:
        getattr(self._orig_mod, name)(*args, **kwargs)
        return self

    return update_wrapper(method, getattr(Module, name))


class CompiledModule(Module):
    """What `ctorch.compile` makes of a module. Its calls are compiled; all else is the module's.

    So its parameters and its `state_dict()` have the module's own names. `_orig_mod` is the module.
    """

    _orig_mod: Module
    _compiled: CompiledFunction

    def __init__(self, compiled: CompiledFunction) -> None:
        vars(self).update(_orig_mod=compiled._function, _compiled=compiled)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    @cached_property
    def forward(self) -> Callable[..., Any]:  # type: ignore[override]
        """The compiled call, with the signature of the module's `forward`.

        Replacing it leaves the module's alone, so that the new one can call the old.
        """
        return update_wrapper(partial(self._compiled), self._orig_mod.forward, updated=())

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod":
            raise AttributeError(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward":
            vars(self)[name] = value
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        if name == "forward":
            vars(self).pop(name, None)
        else:
            delattr(self._orig_mod, name)

    def __getitem__(self, index: Any) -> Any:
        return self._orig_mod[index]  # type: ignore[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._orig_mod)

    def __contains__(self, item: Any) -> bool:
        return item in self._orig_mod  # type: ignore[attr-defined]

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

    def _programs(self) -> list[tuple[str, Program]]:
        return self._compiled._programs()

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Module]]:
        """The module itself and its descendants, with their paths."""
        return self._orig_mod.named_modules(*args, **kwargs)

    _parameters = _forwarded("_parameters")
    _buffers = _forwarded("_buffers")
    _modules = _forwarded("_modules")
    compile = _forwarded("compile")
    state_dict = _forwarded("state_dict")
    load_state_dict = _forwarded("load_state_dict")
    apply = _chained("apply")
    train = _chained("train")
    eval = _chained("eval")
    requires_grad_ = _chained("requires_grad_")
    _apply = _chained("_apply")
    to = _chained("to")
    to_empty = _chained("to_empty")
    type = _chained("type")
    cpu = _chained("cpu")
    cuda = _chained("cuda")
    half = _chained("half")
    bfloat16 = _chained("bfloat16")
    float = _chained("float")
    double = _chained("double")
