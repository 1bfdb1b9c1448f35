"""How a kernel lets a plan keep its packed weight, which it would otherwise pack in every run."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from . import recorder

LEAST_BYTES = 128 << 10  # Looking for a smaller copy takes about as long as packing.
MOST_USES = 512  # With more products for each element, packing is about 2% of the work or less.


class Packer(NamedTuple):
    """`pack` makes about `nbytes` of a weight, or returns None if its values do not allow that.

    Packers with equal layouts make equal copies of the weight at one address.
    """

    layout: Hashable
    nbytes: int
    pack: Callable[[np.ndarray], np.ndarray | None]


def is_worth_keeping(nbytes: int, uses: int) -> bool:
    """Return whether to keep so many bytes, of which a run multiplies each element `uses` times."""
    return nbytes >= LEAST_BYTES and uses <= MOST_USES


def expects_copy(weight: np.ndarray) -> bool:
    """Return whether to choose the method that is fastest once `weight` is kept packed.

    Methods round differently, so the choice holds for every run of a plan, with a copy or without.
    """
    return bool(recorder.listener and recorder.is_on() and recorder.listener.expects_copy(weight))


def kept_copy(weight: np.ndarray, packer: Packer, *, replaces: bool = False) -> np.ndarray | None:
    """Return an operand that is the packed `weight` in those runs that have one, and else None.

    If it `replaces` the result of the latest launch, those runs skip that launch.
    """
    if recorder.listener and recorder.is_on():
        return recorder.listener.copy_of(weight, packer, replaces)
    return None
