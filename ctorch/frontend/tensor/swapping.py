"""Exchanging what two tensor objects hold."""

from __future__ import annotations

import sys
import weakref

from ctorch.frontend.autograd.history import View, node_of
from ctorch.frontend.core import deferral, handles, heap
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.modes import capturing
from ctorch.frontend.core.wrappers import refuse_wrappers
from ctorch.frontend.tensor import Tensor


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange the memory, gradient, history, class and attributes of two tensors.

    Every reference to one then shows what the other held. Views and graphs follow the values.
    """
    if not (isinstance(t1, Tensor) and isinstance(t2, Tensor)):
        raise TypeError(f"swap_tensors: expected tensors, got {type_name(t1)} and {type_name(t2)}")
    refuse_wrappers("swap_tensors", (t1, t2))
    if capturing.get():
        raise RuntimeError("swap_tensors: a plan cannot repeat this; swap outside the function")
    if any(type(each).__basicsize__ != Tensor.__basicsize__ for each in (t1, t2)):
        raise RuntimeError("swap_tensors: cannot swap a subclass that adds __slots__")
    deferral.flush("tensors are swapped")
    # A view names its base, and no base lists its views. They hold its counter, as do the tensor
    # and the argument here.
    may_have_views = any(sys.getrefcount(each._version_counter) > 2 for each in (t1, t2))
    views = heap.holders(View, t1, t2) if may_have_views else []
    spare = object.__new__(Tensor)
    for target, source in ((spare, t1), (t1, t2), (t2, spare)):
        _move(target, source)
    for view in views:
        view.base = t2 if view.base is t1 else t1
    for tensor, former in ((t1, t2), (t2, t1)):
        if tensor._accumulator is not None:
            tensor._accumulator.tensor = weakref.ref(tensor)
        hooks = getattr(node_of(tensor), "hooks", None)
        if hooks and hooks.retainer and hooks.retainer() is former:
            hooks.retainer = weakref.ref(tensor)


def _move(target: Tensor, source: Tensor) -> None:
    handles.rebind(target, source)
    target._history, target._version_counter = source._history, source._version_counter
    target._change_class(type(source))
    target.__dict__ = dict(vars(source))
    target._grad, target._accumulator = source._grad, source._accumulator
