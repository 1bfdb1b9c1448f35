"""Reading pickles without running code that the caller has not vouched for."""

from __future__ import annotations

import io
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from ctorch.dispatch import device, dtype

# A class or function, alone or with the dotted name under which files refer to it.
Global: TypeAlias = Callable[..., Any] | tuple[Callable[..., Any], str]

_vouched: list[Global] = []

_HARMLESS = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    # Protocol 2, which PyTorch writes, spells the builtins and bytes as Python 2 did.
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
    **{
        f"{module}.{kind.__name__}": kind
        for module in ("builtins", "__builtin__")
        for kind in (dict, set, frozenset, bytes, bytearray, complex)
    },
}


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Let `load` use these classes and functions from now on, even with `weights_only`."""
    _vouched.extend(safe_globals)


def get_safe_globals() -> list[Global]:
    """The classes and functions that have been added."""
    return list(dict.fromkeys(_vouched))


def clear_safe_globals() -> None:
    """Forget the classes and functions that have been added."""
    _vouched.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """`add_safe_globals` for the length of a block."""
    added = list(safe_globals)
    add_safe_globals(added)
    try:
        yield
    finally:
        for each in added:
            if each in _vouched:
                _vouched.remove(each)


def _dotted_name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


class Unpickler(pickle._Unpickler):
    """Resolves `known` names itself, and `references` to stored values through a function.

    It extends the unpickler written in Python, because only there can `BUILD` be checked.
    """

    def __init__(
        self,
        content: bytes,
        known: Mapping[str, Any],
        references: Callable[[Any], Any],
        weights_only: bool,
    ) -> None:
        super().__init__(io.BytesIO(content), encoding="utf-8")
        vouched = [
            each if isinstance(each, tuple) else (each, _dotted_name(each)) for each in _vouched
        ]
        self._allowed = {name: value for value, name in vouched} | _HARMLESS | dict(known)
        self._references = references
        self._weights_only = weights_only

    def persistent_load(self, pid: Any) -> Any:
        return self._references(pid)

    def find_class(self, module: str, name: str) -> Any:
        dotted = f"{module}.{name}"
        if dotted in self._allowed:
            return self._allowed[dotted]
        if module.partition(".")[0] == "torch" and "torch.Tensor" in self._allowed:
            raise pickle.UnpicklingError(
                f"load: the file holds PyTorch's {dotted}, which ctorch cannot rebuild. In "
                "PyTorch, save dense tensors and plain values, such as the model's state_dict()"
            )
        if self._weights_only:
            raise pickle.UnpicklingError(
                f"load: the file needs {dotted}, and so would run code. If you trust the file, "
                "pass weights_only=False, or allow it with "
                f"ctorch.serialization.safe_globals([{name}])"
            )
        return super().find_class(module, name)

    def _load_build(self) -> None:
        # BUILD sets attributes on any object: unchecked, also on those the whole process shares.
        target = self.stack[-2]  # type: ignore[attr-defined]
        is_shared = isinstance(target, type | dtype | device)
        if self._weights_only and (
            is_shared or any(target is each for each in self._allowed.values())
        ):
            raise pickle.UnpicklingError(f"load: the file tries to change {target!r}")
        super().load_build()  # type: ignore[misc]

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: _load_build}  # type: ignore[assignment]
