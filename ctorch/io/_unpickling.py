"""Reading pickles without running code that the caller has not vouched for."""

from __future__ import annotations

import io
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from ctorch.dispatch import device, dtype
from ctorch.io._names import is_ours, public_names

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
    """Allow further classes and functions, as `add_safe_globals` does, within a `with` block."""
    added = list(safe_globals)
    add_safe_globals(added)
    try:
        yield
    finally:
        for each in added:
            if each in _vouched:
                _vouched.remove(each)


def _names_of(vouched: Global) -> list[str]:
    if isinstance(vouched, tuple):
        return [vouched[1]]
    public = public_names().get(id(vouched)) if is_ours(vouched) else None
    return [f"{vouched.__module__}.{vouched.__qualname__}", *filter(None, [public])]


class Gate:
    """Decides which classes and functions a file may use. Those in `known` it always may."""

    def __init__(self, known: Mapping[str, Any], weights_only: bool) -> None:
        vouched = {
            name: each[0] if isinstance(each, tuple) else each
            for each in _vouched
            for name in _names_of(each)
        }
        self._allowed = vouched | _HARMLESS | dict(known)
        self._weights_only = weights_only

    def find(self, name: str, importer: Callable[[], Any]) -> Any:
        if name in self._allowed:
            return self._allowed[name]
        if name.partition(".")[0] == "torch" and "torch.Tensor" in self._allowed:
            raise pickle.UnpicklingError(
                f"load: the file holds PyTorch's {name}, which ctorch cannot rebuild. In "
                "PyTorch, save dense tensors and plain values, such as the model's state_dict()"
            )
        if self._weights_only:
            raise pickle.UnpicklingError(
                f"load: the file needs {name}, and so would run code. If you trust the file, "
                "pass weights_only=False, or allow it with "
                f"ctorch.serialization.safe_globals([{name.removeprefix('__main__.')}])"
            )
        return importer()

    def check_change(self, target: Any) -> None:
        """Refuse to let a file set attributes on what the whole process shares."""
        if self._weights_only and (
            isinstance(target, type | dtype | device)
            or any(target is each for each in self._allowed.values())
        ):
            raise pickle.UnpicklingError(f"load: the file tries to change {target!r}")


class Unpickler(pickle._Unpickler):
    """Resolves names through `gate`, and references to stored values through a function.

    It extends the unpickler written in Python, because only there can `BUILD` be checked.
    """

    def __init__(self, content: bytes, gate: Gate, references: Callable[[Any], Any]) -> None:
        super().__init__(io.BytesIO(content), encoding="utf-8")
        self._gate = gate
        self._references = references

    def persistent_load(self, pid: Any) -> Any:
        return self._references(pid)

    def find_class(self, module: str, name: str) -> Any:
        return self._gate.find(f"{module}.{name}", partial(super().find_class, module, name))

    def _load_build(self) -> None:
        self._gate.check_change(self.stack[-2])  # type: ignore[attr-defined]
        super().load_build()  # type: ignore[misc]

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: _load_build}  # type: ignore[assignment]
