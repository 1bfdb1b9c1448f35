"""The boxes and arrows of each thing that can be drawn."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from ctorch._drawing.dot import GROUP, OP, STATE, VALUE, Drawing, Picture
from ctorch.frontend.autograd.graph import (
    AccumulateGrad,
    Dropped,
    Node,
    Output,
    Packed,
    nodes_since,
)
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.tensor import Tensor
from ctorch.nn._example import Step, steps_of
from ctorch.nn.modules.module import Module
from ctorch.plan import Program, Value, values_in

_WIDEST_TITLE = 40


def _specs(values: Iterable[Tensor | Value]) -> str:
    return ", ".join(f"{each.dtype.name}{list(each.shape)}" for each in values)


def draw_model(
    model: Module, args: Sequence[Any], kwargs: Mapping[str, Any], depth: int | None
) -> Picture:
    steps = steps_of(model, args, kwargs)
    titles = {path: f"{path} ({type(each).__name__})" for path, each in model.named_modules()}
    drawing, boxes = Drawing(), list[int]()
    for paths, run in _runs(steps, depth):
        frames, last = [titles[path] for path in paths], run[-1]
        if len(paths) == depth:
            box = drawing.box([frames[-1], _specs(last.results)], GROUP, frames[:-1])
        else:
            state = (f"{name.rpartition('.')[2]} {list(each.shape)}" for name, each in last.state)
            colour = VALUE if last.module is None else STATE if last.state else OP
            box = drawing.box([last.name, *state, _specs(last.results)], colour, frames)
        boxes += [box] * len(run)
        for step in run:
            for source in step.sources:
                drawing.arrow(boxes[source], box)
    return drawing.picture()


def _runs(steps: Sequence[Step], depth: int | None) -> list[tuple[list[str], list[Step]]]:
    """The steps of each box, with the paths of the modules around them, down to `depth`."""
    runs: list[tuple[list[str], list[Step]]] = []
    for step in steps:
        names = step.module.split(".")[:depth] if step.module else []
        paths = list(accumulate(names, "{}.{}".format))
        if len(paths) == depth and runs and runs[-1][0] == paths:
            runs[-1][1].append(step)
        else:
            runs.append((paths, [step]))
    return runs


def draw_gradients(tensor: Tensor) -> Picture:
    end = node_of(tensor)
    if end is None:
        raise RuntimeError(
            "draw: this tensor has no graph, because it does not require grad; compute it from "
            "one that does, outside no_grad"
        )
    drawing, boxes = Drawing(), dict[Node, int]()
    for node in sorted(nodes_since(sys.maxsize, [end]), reverse=True):
        if type(node) is Output:
            boxes[node] = boxes[node.source]
            continue
        spec = f"{node.key.dtype.name}{list(node.shape)}"
        saved = ", ".join(
            "elsewhere" if type(each.handle) in (Dropped, Packed) else str(list(each.handle.shape))
            for each in node.saved_values()
        )
        if type(node) is AccumulateGrad:
            boxes[node] = drawing.box(["leaf", spec], STATE)
        else:
            boxes[node] = drawing.box([node.name(), spec, saved and f"saves {saved}"])
    for node, box in boxes.items():
        for edge in filter(None, node.edges):
            drawing.arrow(boxes[edge], box)
    drawing.arrow(boxes[end], drawing.box([_specs([tensor])], VALUE))
    return drawing.picture()


def draw_programs(programs: Sequence[tuple[str, Program]]) -> Picture:
    if not programs:
        raise RuntimeError(
            "draw: there is no plan yet; call it first, and see describe() if it runs eagerly"
        )
    drawing = Drawing()
    for number, (title, program) in enumerate(programs, 1):
        plan, boxes = program.plan, dict[Value, int]()
        frames = [f"{number}. {title}"] if len(programs) > 1 else []
        for name, values in (("input", plan.inputs), ("constant", plan.constants)):
            for value in values:
                boxes[value] = drawing.box([name, _specs([value])], VALUE, frames)
        for node, kernel in zip(plan.nodes, program.kernels, strict=True):
            results = list(values_in(node.results))
            lines = [*textwrap.wrap(node.title, _WIDEST_TITLE), _specs(results), kernel]
            box = drawing.box(lines, GROUP if node.title.startswith("fused") else OP, frames)
            for operand in node.operands:
                drawing.arrow(boxes[operand], box)
            boxes.update(dict.fromkeys(results, box))
        for name, values in (("output", plan.outputs), ("update", tuple(plan.updates.values()))):
            for value in values:
                drawing.arrow(boxes[value], drawing.box([name, _specs([value])], VALUE, frames))
    return drawing.picture()
