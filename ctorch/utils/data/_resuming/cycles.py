"""Finding an `itertools.cycle` around a loader, whose copies of the batches no state holds."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterator
from types import FrameType, GeneratorType
from typing import Any

from ctorch.frontend.core.heap import instances

_MOST_WRAPPERS = 8


def is_in_a_cycle(batches: Iterator[Any], caller: FrameType | None) -> bool:
    """Whether an `itertools.cycle` is reading `batches` for `caller`, through any wrappers."""
    frames = set()
    while caller is not None:
        frames.add(caller)
        caller = caller.f_back
    # The collector cannot see into a running generator, but then its frame is among the callers.
    held = instances(itertools.cycle)
    for _ in range(_MOST_WRAPPERS):
        for each in held:
            if each is batches or (type(each) is GeneratorType and each.gi_frame in frames):
                return True
        held = [part for each in held for part in _wrapped_by(each)]
    return False


def has_wrapped_cycle(longest: int) -> bool:
    """Whether an `itertools.cycle` is past its first round, which had at most `longest` items."""
    for cycle in instances(itertools.cycle):
        parts = [each for each in gc.get_referents(cycle) if each is not itertools.cycle]
        if len(parts) == 1 and 0 < len(parts[0]) <= longest:  # it has let go of its iterator
            return True
    return False


def _wrapped_by(wrapper: Any) -> list[Any]:
    """The iterators that `wrapper` reads. `zip` and `map` keep theirs in a tuple."""
    if type(wrapper) is GeneratorType:  # one that is not running is not what reads
        return []
    parts = gc.get_referents(wrapper)
    parts += gc.get_referents(*(each for each in parts if type(each) in (tuple, dict)))
    return [each for each in parts if hasattr(type(each), "__next__")]
