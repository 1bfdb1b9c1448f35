"""Routines: long pieces of code that kernels share, compiled once and called by address.

Cached code cannot contain an address, so a planner passes it among the kernel's sizes.
"""

from collections.abc import Callable, Hashable
from inspect import signature

from llvmlite import ir

from . import compiler
from .control import function
from .values import INT64, Pointer, Value, call_address, staged


def routine(body: Callable[..., None], *constants: Hashable, more: int = 0) -> int:
    """Compile `body(*constants, *words)` as a function of the words, and return its address.

    If `body` ends in a starred parameter, that takes `more` words. The reprs of the constants are
    the cache key, so they must determine their meaning.
    """

    def emit(symbol: str) -> str:
        module, arity = ir.Module(), len(signature(body).parameters) - len(constants)
        with function(module, symbol, arity + max(more - 1, 0)) as words:
            body(*constants, *words)
        return str(module)

    return compiler.load(body.__name__, repr((body.__module__, constants)), emit)


def call_routine(address: Value, *arguments: Value | Pointer | int) -> None:
    words = (each.address if isinstance(each, Pointer) else staged(each) for each in arguments)
    call_address(address, INT64, *words)
