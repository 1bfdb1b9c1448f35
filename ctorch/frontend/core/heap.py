"""Finding objects that nothing lists, such as the views of a tensor."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def instances(*classes: type) -> list[Any]:
    """All the objects of these classes. Asking the garbage collector costs nothing beforehand."""
    with _thawed():
        objects = gc.get_objects()
    wanted = {each for each in set(map(type, objects)) if issubclass(each, classes)}
    return [each for each in objects if type(each) in wanted]


def holders(kind: type, *held: object) -> list[Any]:
    """The objects of the class `kind` that refer to any of `held`."""
    with _thawed():
        return [each for each in gc.get_referrers(*held) if type(each) is kind]


@contextmanager
def _thawed() -> Iterator[None]:
    """Lift `gc.freeze()` for a block, since the collector does not list frozen objects."""
    # Python 3.12 counts some objects as frozen from its start.
    if not gc.get_freeze_count() or any(each is sys.modules for each in gc.get_objects()):
        yield
        return
    gc.unfreeze()
    try:
        gc.collect()  # or what has become garbage would be frozen for good
        yield
    finally:
        gc.freeze()
