"""How a script reads an iterator, which the iterator's own methods are not told."""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType, GeneratorType
from typing import Any

# A `for` over the loader itself, `next()`, and all else, such as `enumerate`, `zip` or `tqdm`.
FOR, NEXT, WRAPPED = "for", "next", "wrapped"

_MOST_WRAPPERS = 8


def is_for_statement(caller: FrameType) -> bool:
    """Whether `caller`, which is no wrapper's generator, is starting a `for` statement."""
    code = caller.f_code
    is_generator = code.co_flags & inspect.CO_GENERATOR
    return not is_generator and code.co_code[caller.f_lasti] == dis.opmap["GET_ITER"]


def is_call_of_next(caller: FrameType) -> bool:
    """Whether `caller` is in a call of `next`."""
    return "next" in caller.f_code.co_names and caller.f_lasti in _calls_of_next(caller.f_code)


def site_of(caller: FrameType) -> str:
    """The function and line of `caller`, or of the code that reads it if it is a generator."""
    while caller.f_code.co_flags & inspect.CO_GENERATOR and caller.f_back is not None:
        caller = caller.f_back
    return f"{caller.f_code.co_name}:{caller.f_lineno}"


@functools.lru_cache(32)
def _calls_of_next(code: CodeType) -> set[int]:
    """The offsets of the calls whose expression starts with the name `next`."""
    instructions = [(each, each.positions[::2]) for each in dis.Bytecode(code) if each.positions]
    starts = {start for each, start in instructions if each.argval == "next"}
    return {each.offset for each, at in instructions if "CALL" in each.opname and at in starts}


def is_in_a_cycle(batches: Iterator[Any], caller: FrameType | None) -> bool:
    """Whether an `itertools.cycle` is reading `batches` for `caller`, through any wrappers."""
    frames = set()
    while caller is not None:
        frames.add(caller)
        caller = caller.f_back
    # The collector cannot see into a running generator, but then its frame is among the callers.
    held = _cycles()
    for _ in range(_MOST_WRAPPERS):
        for each in held:
            if each is batches or (type(each) is GeneratorType and each.gi_frame in frames):
                return True
        held = [part for each in held for part in _wrapped_by(each)]
    return False


def has_wrapped_cycle(longest: int) -> bool:
    """Whether an `itertools.cycle` is past its first round, which had at most `longest` items."""
    for cycle in _cycles():
        parts = [each for each in gc.get_referents(cycle) if each is not itertools.cycle]
        if len(parts) == 1 and 0 < len(parts[0]) <= longest:  # it has let go of its iterator
            return True
    return False


def _cycles() -> list[Any]:
    return [each for each in gc.get_objects() if type(each) is itertools.cycle]


def _wrapped_by(wrapper: Any) -> list[Any]:
    """The iterators that `wrapper` reads. `zip` and `map` keep theirs in a tuple."""
    if type(wrapper) is GeneratorType:  # one that is not running is not what reads
        return []
    parts = gc.get_referents(wrapper)
    parts += gc.get_referents(*(each for each in parts if type(each) in (tuple, dict)))
    return [each for each in parts if hasattr(type(each), "__next__")]
