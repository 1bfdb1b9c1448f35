"""Joining max pooling to the loop before it, and its gradient to the loops after it.

Each window's winner is then kept as one byte: its place in the window.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod

from ctorch.dispatch import Spec, uint8
from ctorch.plan import Node, Plan, Value, passes, values_in
from ctorch_cuda_cupy.generate.source import blocks_for
from ctorch_cuda_cupy.plans import forms
from ctorch_cuda_cupy.plans.forms import POOL, UNPOOL, Form

_SETTINGS = ("kernel_size", "stride", "padding")
_MOST_PIXELS = 9  # of a window, whose loop is unrolled, and of a stride
_MOST_WINDOWS = 4  # that cover a pixel; a joined loop works once for each
_MOST_IMAGES = 1  # that a joined loop reads; a window of each is held in registers
_MOST_READERS = 2  # that each compute the gradient, as the two passes of a norm do


def join_pools(plan: Plan) -> Plan:
    """Takes a plan that has its groups."""
    pools = [node for node in plan.nodes if node.name == "max_pool2d"]
    for pool in pools:
        plan = _joined(plan, pool) if _can_join(plan, pool) else plan
    return plan


def _settings(node: Node) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(node[name]) for name in _SETTINGS)


def _can_join(plan: Plan, pool: Node) -> bool:
    """Whether its windows are small and gapless, and only its gradient reads its indices."""
    (size, stride, _), (result, indices) = _settings(pool), pool.results
    windows = prod(map(blocks_for, size, stride))
    is_small = max(prod(size), *stride) <= _MOST_PIXELS and windows <= _MOST_WINDOWS
    if not (is_small and result and result.nbytes) or indices in plan.kept:
        return False
    readers = plan.users()[indices] if indices else []
    return tuple(pool["dilation"]) == (1, 1) and all(
        each.name == "max_pool2d_backward" and _settings(each) == _settings(pool)
        for each in readers
    )


def _joined(plan: Plan, pool: Node) -> Plan:
    users, input, (result, indices) = plan.users(), pool["input"], pool.results
    assert result is not None
    gradients = users[indices] if indices else []
    places = Value(Spec.dense(result.shape, uint8, result.order), result.device)
    results = (result, places) if gradients else (result,)
    nodes = [Node(POOL, (input, _settings(pool)), results)]
    changes: dict[Node, Node | None] = {}

    maker = plan.producers().get(input)
    is_only_reader = users[input] == [pool] and input not in plan.kept
    body = maker.body if maker and is_only_reader and maker.results == (input,) else None
    if maker and body and forms.is_plain(body) and _count_images(body) <= _MOST_IMAGES:
        nodes, changes[maker] = [*body.nodes, *nodes], None
    changes[pool] = passes.make_group(nodes, results)

    for gradient in gradients:
        unpool = Node(UNPOOL, (gradient["grad"], places, _settings(pool)), gradient.results)
        readers = users[gradient.result]
        is_needed = gradient.result in plan.kept or len(readers) > _MOST_READERS
        if is_needed or not all(
            each not in changes and _can_take(each, unpool) for each in readers
        ):
            changes[gradient] = passes.make_group([unpool], [gradient.result])
            continue
        changes[gradient] = None
        changes |= {each: forms.with_first(each, unpool) for each in readers}
    changed = (changes.get(node, node) for node in plan.nodes)
    return replace(plan, nodes=tuple(filter(None, changed)))


def _count_images(body: Plan) -> int:
    return sum(prod(each.shape[-2:]) > 1 for each in body.inputs)


def _can_take(reader: Node, unpool: Node) -> bool:
    """The loop takes its order from its other full arrays, which must lie as the gradient does."""
    if (body := reader.body) is None or unpool.operands[0] in body.inputs:
        return False
    shape = unpool.result.shape
    arrays = [each for each in (*body.inputs, *values_in(reader.results)) if each.shape == shape]
    is_free = all(each.op not in (POOL, UNPOOL) for each in body.nodes)
    has_loop = forms.shape_of(body) == shape and forms.form_of(body.nodes, shape) is not Form.ROWS
    lie_alike = len(arrays) > 1 and all(each.order == unpool.result.order for each in arrays)
    return is_free and has_loop and lie_alike
