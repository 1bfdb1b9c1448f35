"""Long passages that many kernels share, compiled once and called by address.

A planner puts the address among a kernel's sizes, since cached code cannot hold it.
"""

from collections.abc import Callable, Hashable
from inspect import signature

from llvmlite import ir

from . import compiler
from .control import function
from .values import INT64, Pointer, Value, call_address, staged


def routine(body: Callable[..., None], *constants: Hashable, more: int = 0) -> int:
    """The address of `body(*constants, *words)`, whose `*rest`, if any, takes `more` words.

    The constants' reprs must determine their meaning.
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
