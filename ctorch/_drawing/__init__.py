"""Pictures of models, of the graphs behind tensors, and of plans, as Graphviz text."""

from __future__ import annotations

from typing import Any

from ctorch._drawing.dot import Picture
from ctorch._drawing.subjects import draw_gradients, draw_model, draw_programs
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module

__all__ = ["draw"]


def draw(subject: Any, /, *args: Any, depth: int | None = None, **kwargs: Any) -> Picture:
    """A picture of `subject`, as Graphviz text that a notebook shows.

    A module needs an example input, which is the other arguments. Its ops are drawn inside their
    modules, and a module that lies `depth` levels down is drawn as one box. A tensor shows the
    graph that its backward pass would walk. A compiled function, module or `Graph` that is given
    no input shows its latest plans, with their fused groups and kernels.
    """
    if isinstance(subject, Module) and (args or kwargs):
        if depth is not None and depth < 1:
            raise ValueError(f"draw: depth must be at least 1, got {depth}")
        return draw_model(subject, args, kwargs, depth)
    if not (args or kwargs) and depth is None:
        if isinstance(subject, Tensor):
            return draw_gradients(subject)
        if hasattr(type(subject), "_programs"):
            return draw_programs(subject._programs())
    raise TypeError(
        "draw: expected a module with an example input, or on its own a tensor or what "
        f"ctorch.compile or Graph.compile returns; got {type_name(subject)} with "
        f"{len(args) + len(kwargs) + (depth is not None)} more arguments"
    )
