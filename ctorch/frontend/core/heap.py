"""Finding objects that nothing lists, such as the views of a tensor."""

from __future__ import annotations

import gc
from typing import Any


def instances(*classes: type) -> list[Any]:
    """All the objects of these classes. Asking the garbage collector costs nothing beforehand."""
    gc.unfreeze()  # it does not list frozen objects
    objects = gc.get_objects()
    wanted = {each for each in set(map(type, objects)) if issubclass(each, classes)}
    return [each for each in objects if type(each) in wanted]


def holders(kind: type, *held: object) -> list[Any]:
    """The objects of the class `kind` that refer to any of `held`."""
    gc.unfreeze()
    return [each for each in gc.get_referrers(*held) if type(each) is kind]
