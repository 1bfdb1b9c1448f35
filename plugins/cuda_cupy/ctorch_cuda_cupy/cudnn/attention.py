"""Fused attention, which never stores the scores."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import HALF_DTYPES, Shape, float32, int64, preferences
from ctorch_cuda_cupy.cudnn import graphs
from ctorch_cuda_cupy.cudnn.masks import Bias
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import Write
from ctorch_cuda_cupy.kernels.copies import converting, copy_as, itself
from ctorch_cuda_cupy.runtime.arrays import ALIGNMENT, Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, Routines, declined, filling, planned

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
    return is_plain and is_even and is_in_range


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
    query: Layout, key: Layout, value: Layout, bias: Bias | None
) -> tuple[list[Layout], list[Routine]]:
    """The layouts that cuDNN gets for these and the mask, and what makes them."""
    layouts, takers = map(list, zip(*map(_readable, (query, key, value)), strict=True))
    if bias is None:
        return layouts, takers
    return [bias.query, *layouts[1:], bias.layout], [itself, *takers[1:], itself]


def _stream(seed: Layout | None) -> tuple[list[Layout], Routine]:
    """The layouts of cuDNN's seed and offset, and what makes them from the op's seed.

    They stay on the device, so that each replay of a CUDA graph draws anew.
    """
    if seed is None:
        return [], lambda seed: ()
    word = dense((1, 1, 1, 1), int64)
    first, out = seed.viewed(word.shape, word.strides), Write(word)
    body = "start = seed < 0 ? ~seed : seed; offset = 0;"
    launch = elementwise("attention_seed", word.shape, body, seed=first, start=out, offset=out)
    return [word, word], filling(launch, 1, word, word)


def _options(tensors: list[Any], p: float, is_causal: bool, scale: float) -> dict[str, Any]:
    """The keywords that both graphs have. `tensors` are the seed and the offset, if any."""
    options = {"attn_scale": float(scale), "use_causal_mask": bool(is_causal)}
    return options | ({"dropout": (p, *tensors)} if p else {})


def plan_forward(
    query: Layout,
    key: Layout,
    value: Layout,
    mask: Layout | None,
    seed: Layout | None,
    p: float,
    is_causal: bool,
    scale: float,
) -> Routine:
    def describe(graph: Any, q: Any, k: Any, v: Any, *tensors: Any) -> Any:
        others = list(tensors)
        terms = others.pop(0) if mask else None
        options = _options(others, p, is_causal, scale)
        return graph.sdpa(q=q, k=k, v=v, bias=terms, generate_stats=True, **options)

    # Only cuDNN can repeat its draws, so a call that `takes` accepted outlasts the switch for it.
    if not (_fits(query, key, value, scale) and (p or graphs.is_usable())):
        return declined
    bias = Bias(mask, query, key.shape[2], is_causal) if mask else None
    layouts, takers = _operands(query, key, value, bias)
    words, start_stream = _stream(seed)
    result = laid_out_like(query, (*query.shape[:3], value.shape[3]))
    logsumexp = dense(query.shape[:3], float32)
    built = graphs.build(describe, layouts + words, [result, _statistics(query)], draws=p > 0)
    if built is None:
        return declined
    launch = bias.around_forward(built, result) if bias else built

    def routine(*arguments: Any) -> tuple[Array, ...]:
        operands = [take(each) for take, each in zip(takers, arguments, strict=False)]
        results = empty(result), empty(logsumexp)
        launch(*operands, *start_stream(arguments[4]), *results)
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
    seed: Layout | None,
    p: float,
    is_causal: bool,
    scale: float,
    is_learned: bool,
) -> Routine:
    def describe(graph: Any, q: Any, k: Any, v: Any, *tensors: Any) -> Any:
        others = list(tensors)
        terms = {"bias": others.pop(0) if mask else None}
        terms["dBias"] = others.pop() if is_learned else None  # an output, though it is passed in
        grad, o, stats, *stream = others
        options = terms | _options(stream, p, is_causal, scale)
        options["use_deterministic_algorithm"] = preferences.current.wants_repeatable
        return graph.sdpa_backward(q=q, k=k, v=v, o=o, dO=grad, stats=stats, **options)

    if not _has_gradient(query, key, value, mask, is_causal, scale, is_learned):
        return declined
    bias = Bias(mask, query, key.shape[2], is_causal, is_learned) if mask else None
    layouts, takers = _operands(query, key, value, bias)
    words, start_stream = _stream(seed)
    alike = laid_out_like(query, output.shape)  # cuDNN wants the output and its gradient so
    learned = [bias.layout] if bias and is_learned else []
    gradients = [laid_out_like(each, each.shape) for each in (query, key, value)]
    inputs = [*layouts, alike, alike, _statistics(query), *words, *learned]
    built = graphs.build(describe, inputs, gradients, draws=p > 0)
    if built is None:
        return declined
    launch = built
    if bias:
        launch = bias.around_backward(built, layouts[2], alike, gradients[1], scale, p)
    takers += [converting(grad, alike), converting(output, alike)]
    takers.append(converting(logsumexp, dense(logsumexp.shape, float32)))

    def routine(grad: Array, *others: Any) -> tuple[Array | None, ...]:
        given = (*others[: len(layouts)], grad, *others[4:6])
        operands = [take(each) for take, each in zip(takers, given, strict=True)]
        grad_mask, results = list(map(empty, learned)), list(map(empty, gradients))
        launch(*operands, *start_stream(others[6]), *grad_mask, *results)
        return *results, grad_mask[0] if is_learned else None

    return routine


def _has_gradient(
    query: Layout,
    key: Layout,
    value: Layout,
    mask: Layout | None,
    is_causal: bool,
    scale: float,
    is_learned: bool,
) -> bool:
    # cuDNN accepts these, but JAX keeps odd lengths from its gradient of a bias, and so do we.
    if is_learned and (query.shape[2] % 2 or key.shape[2] % 2):
        return False
    is_safe = _fits(query, key, value, scale) and not _sees_padding(query, key, mask, is_causal)
    return is_safe and graphs.is_usable()


_forwards = Routines(plan_forward)
backward = planned(plan_backward)


def forward(*arguments: Any) -> Any:
    """The kernel of `training_attention`, whose routines `takes` has often built."""
    key = [each.layout if type(each) is Array else each for each in arguments]
    return _forwards[*key, preferences.current](*arguments)


def takes(*arguments: Any) -> bool:
    """Whether cuDNN has a plan for `forward` on these layouts, and is likely to for `backward`."""
    query, key, value, mask, _, p, is_causal, scale = arguments
    # Without dropout, only a learned mask brings a call here.
    if not _has_gradient(query, key, value, mask, is_causal, scale, is_learned=not p):
        return False
    return _forwards[*arguments, preferences.current] is not declined
