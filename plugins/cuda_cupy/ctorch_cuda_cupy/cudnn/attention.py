"""Fused attention, which never stores the scores."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import HALF_DTYPES, Shape, float32, preferences
from ctorch_cuda_cupy.cudnn import graphs
from ctorch_cuda_cupy.cudnn.masks import Bias
from ctorch_cuda_cupy.kernels.copies import converting, copy_as, itself
from ctorch_cuda_cupy.runtime.arrays import ALIGNMENT, Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, declined, planned

_MULTIPLE = ALIGNMENT // 2  # elements
_MOST_BLOCKS = 65_535  # cuDNN spreads the batch, and the heads, over a short side of its grid


def laid_out_like(operand: Layout, shape: Shape) -> Layout:
    """The layout that the op promises for a result that goes with `operand`."""
    return dense(shape, operand.dtype, operand.order if operand.order[3] == 3 else None)


def _fits(query: Layout, key: Layout, value: Layout, scale: float) -> bool:
    is_plain = query.dtype in HALF_DTYPES and min(query.shape[2], key.shape[2]) > 1
    is_even = query.shape[3] % _MULTIPLE == value.shape[3] % _MULTIPLE == 0
    # A fused kernel may mask, and take the maximum, before it scales.
    is_in_range = max(query.shape[:2]) <= _MOST_BLOCKS and scale > 0
    return is_plain and is_even and is_in_range and graphs.is_usable()


def _sees_padding(query: Layout, key: Layout, mask: Layout | None, is_causal: bool) -> bool:
    """Whether cuDNN's backward pass would leave half of its last tile of keys unmasked.

    On Hopper, a row of very low scores then gets NaN gradients (cudnn-frontend, pull request 628).
    """
    queries, keys = query.shape[2], key.shape[2]
    return keys % 128 == 64 and (not is_causal or queries > keys or mask is not None)


def _readable(layout: Layout) -> tuple[Layout, Routine]:
    *outer, inner = layout.strides
    if inner == 1 and not layout.misalignment and all(s and s % _MULTIPLE == 0 for s in outer):
        return layout, itself
    packed = dense(layout.shape, layout.dtype)
    return packed, copy_as(layout, packed)


def _statistics(query: Layout) -> Layout:
    return dense((*query.shape[:3], 1), float32)


def _operands(
    query: Layout, key: Layout, value: Layout, mask: Layout | None, is_causal: bool
) -> tuple[list[Layout], list[Routine], Bias | None]:
    """The layouts that cuDNN gets, what makes them, and what must come between for a mask."""
    layouts, takers = map(list, zip(*map(_readable, (query, key, value)), strict=True))
    if mask is None:
        return layouts, takers, None
    bias = Bias(mask, query, key.shape[2], is_causal)
    return [bias.query, *layouts[1:], bias.layout], [itself, *takers[1:], itself], bias


def _options(is_causal: bool, scale: float, bias: Any = None) -> dict[str, Any]:
    return {"attn_scale": float(scale), "use_causal_mask": bool(is_causal), "bias": bias}


def plan_forward(
    query: Layout, key: Layout, value: Layout, mask: Layout | None, is_causal: bool, scale: float
) -> Routine:
    def describe(graph: Any, q: Any, k: Any, v: Any, *bias: Any) -> Any:
        return graph.sdpa(q=q, k=k, v=v, generate_stats=True, **_options(is_causal, scale, *bias))

    if not _fits(query, key, value, scale):
        return declined
    layouts, takers, bias = _operands(query, key, value, mask, is_causal)
    result = laid_out_like(query, (*query.shape[:3], value.shape[3]))
    logsumexp = dense(query.shape[:3], float32)
    built = graphs.build(describe, layouts, [result, _statistics(query)])
    if built is None:
        return declined
    launch = bias.around_forward(built, result) if bias else built

    def routine(*arguments: Any) -> tuple[Array, ...]:
        results = empty(result), empty(logsumexp)
        launch(*[take(each) for take, each in zip(takers, arguments, strict=False)], *results)
        return results

    return routine


def plan_backward(
    grad: Layout,
    query: Layout,
    key: Layout,
    value: Layout,
    mask: Layout | None,
    output: Layout,
    logsumexp: Layout,
    is_causal: bool,
    scale: float,
) -> Routine:
    def describe(graph: Any, q: Any, k: Any, v: Any, *others: Any) -> Any:
        *bias, grad, o, stats = others
        options = _options(is_causal, scale, *bias)
        options["use_deterministic_algorithm"] = preferences.current.wants_repeatable
        return graph.sdpa_backward(q=q, k=k, v=v, o=o, dO=grad, stats=stats, **options)

    if not _fits(query, key, value, scale) or _sees_padding(query, key, mask, is_causal):
        return declined
    layouts, takers, bias = _operands(query, key, value, mask, is_causal)
    alike = laid_out_like(query, output.shape)  # cuDNN wants the output and its gradient so
    gradients = [laid_out_like(each, each.shape) for each in (query, key, value)]
    built = graphs.build(describe, [*layouts, alike, alike, _statistics(query)], gradients)
    if built is None:
        return declined
    launch = bias.around_backward(built) if bias else built
    takers += [converting(grad, alike), converting(output, alike)]
    takers.append(converting(logsumexp, dense(logsumexp.shape, float32)))

    def routine(grad: Array, *others: Any) -> tuple[Array, ...]:
        operands = (*others[: len(layouts)], grad, *others[4:6])
        results = tuple(map(empty, gradients))
        launch(*[take(each) for take, each in zip(takers, operands, strict=True)], *results)
        return results

    return routine


forward, backward = planned(plan_forward), planned(plan_backward)
