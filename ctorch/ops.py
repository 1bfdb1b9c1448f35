"""The ops of `ctorch.library` by their names: "mylib::my_op" is `ctorch.ops.mylib.my_op`."""

from __future__ import annotations

from typing import NoReturn

from ctorch import library as _library

__all__ = ["load_library"]


def load_library(path: str) -> NoReturn:
    """Refuse, since such a library is built against libtorch."""
    raise OSError(
        f"load_library: {path} is an extension built against libtorch, which ctorch cannot load. "
        "Write its ops with ctorch.library.custom_op, or run this program with PyTorch"
    )


class _Namespace:
    def __init__(self, name: str) -> None:
        self._prefix = f"{name}::"

    def __getattr__(self, name: str) -> _library.CustomOpDef:
        if name.startswith("__"):
            raise AttributeError(name)
        op = _library._ops.get(self._prefix + name)
        if op is None or not op.is_defined:
            raise AttributeError(
                f"no op is named {self._prefix}{name}: ctorch.ops has only those made with "
                "ctorch.library, and neither aten's nor those of extensions built against libtorch"
            )
        return op


def __getattr__(name: str) -> _Namespace:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _Namespace(name)
