"""The passes that suit these kernels."""

from typing import Any

from ctorch import plan
from ctorch.dispatch import (
    FLOAT_DTYPES,
    HALF_DTYPES,
    Op,
    Spec,
    bool_,
    float32,
    float64,
    int64,
    registry,
)
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.plan import Builder, Node, Plan, passes

from ..kernels.elementwise import reductions
from .expressions import is_expressible

REALS = float32, float64
MANY_CHANNELS = 64
HEADS = (
    *("linear", "linear_backward", "matmul", "quantized_linear"),
    *("conv2d", "conv2d_backward_input"),
)

# Parts of fused ops, split off so that the rest can join a loop.
DROPOUT_MASK = Op(
    "dropout_mask(key, counter; shape, p)", lambda key, counter, shape, p: Spec.dense(shape, bool_)
)
BATCH_MOMENTS = Op(
    "batch_moments(input, weight?; eps) -> (mean, variance, scale)",
    lambda input, *_: (Spec.dense(input.shape[1:2], accumulation_dtype(input.dtype)),) * 3,
)
MULTIPLY_ADD = Op(
    "multiply_add(input, factor, addend)", lambda input, *_: Spec.dense(input.shape, input.dtype)
)


def lower(source: Plan) -> Plan:
    lowered = passes.decompose(source, _is_kept_whole)
    wanted = _faster_channels_last(lowered).__contains__
    lowered = passes.use_channels_last(lowered, wanted, _follows_layout, weights=False)
    lowered = passes.tidy(plan.rewrite(passes.split_gradients(lowered), _split))
    fused = _fused(lowered)
    quick, repeating = _finished(fused), passes.shorten_lifetimes(fused)
    if len(repeating.nodes) == len(fused.nodes):
        return quick
    # Repeating activations costs about 2% of a step, so it must save a good deal more than that.
    lean = _finished(_fused(passes.unfuse(repeating)))
    return lean if _workspace_bytes(lean) < 0.9 * _workspace_bytes(quick) else quick


def _finished(fused: Plan) -> Plan:
    return passes.place_writes(passes.attach_epilogues(fused, _takes_epilogue))


def _workspace_bytes(finished: Plan) -> int:
    return passes.assign_offsets(passes.lifetimes(finished))[1]


def _fused(source: Plan) -> Plan:
    return passes.recompute(passes.fuse(source, is_expressible, is_reduction), _is_cheap)


def _faster_channels_last(source: Plan) -> set[Node]:
    """The 1x1 convolutions of a forward pass with many of them, which are then plain products.

    Other convolutions gain nothing from that layout, and grouped ones lose. Images that leave the
    plan, as for a backward pass, would have to be copied back.
    """
    convolutions = [node for node in source.nodes if node.name.startswith("conv2d")]
    if any(node.name != "conv2d" or node["groups"] > 1 for node in convolutions):
        return set()
    products = {
        node
        for node in convolutions
        if node["weight"].shape[2:] == (1, 1) and min(node["weight"].shape[:2]) >= MANY_CHANNELS
    }
    images = sum(len(each.shape) == 4 for each in source.outputs)
    return products if 2 * len(products) >= len(convolutions) > 4 * (images + 1) else set()


def _follows_layout(node: Node) -> bool:
    return node.name.startswith(("batch_norm", "conv2d"))


def _is_cheap(group: Node) -> bool:
    assert group.body is not None
    cheap = "add", "sub", "mul", "multiply_add", "cast"
    return all(node.name in cheap for node in group.body.nodes)


def _takes_epilogue(head: Node, group: Node) -> bool:
    assert group.body is not None
    if head.name not in HEADS or head.results[0] is None or is_reduction(group.body.nodes[-1]):
        return False
    is_served = head.result.dtype in FLOAT_DTYPES and all(each.nbytes for each in head.operands)
    return is_served and group.result.spec == head.result.spec


def is_reduction(node: Node) -> bool:
    if node.name not in reductions.RULES:
        return False
    return node["input"].dtype in (*REALS, int64) and bool(node["input"].nbytes and node["dims"])


def _is_kept_whole(node: Node) -> bool:
    # The parts of these join loops, where their own kernels would run from Python.
    is_split = node.name in ("any", "batch_norm_update_")
    return is_expressible(node) or (not is_split and bool(listing_plugins(node)))


def listing_plugins(node: Node) -> list[str]:
    """The names of the plugins that list a kernel for the node's op and dtype."""
    first = node.operands[0] if node.operands else node.result
    # A kernel that is derived, rather than listed, would decline a node that has no expression.
    offered = registry.kernels_for(node.op, "cpu", first.dtype)
    return [plugin.name for plugin, kernel in offered if kernel in plugin.kernels]


def _split(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Any:
    if node.name not in ("dropout", "batch_norm", "batch_norm_inference", *reductions.RULES):
        return None
    input, call = arguments[0], builder.call
    if input.dtype not in FLOAT_DTYPES or not input.nbytes:
        return None

    def wide(value: plan.Value) -> plan.Value:
        return call("cast", value, float32) if value.dtype in HALF_DTYPES else value

    if node.name in reductions.RULES:  # The first cast joins the reduction's loop.
        if input.dtype in REALS:
            return None
        return (call("cast", call(node.op, wide(input), *arguments[1:]), input.dtype),)
    if node.name == "dropout":
        kept = call(DROPOUT_MASK, *arguments[1:3], input.shape, node["p"])
        return builder.laid_out(call("dropout_backward", input, kept, node["p"]), node.result), kept

    def spread(per_channel: plan.Value) -> plan.Value:
        return call("view", wide(per_channel), per_channel.shape + (1,) * len(input.shape[2:]))

    is_training = node.name == "batch_norm"
    weight, bias = arguments[1:3]
    if is_training:
        mean, variance, scale = plan.values_in(
            builder.emit(BATCH_MOMENTS, input, weight, node["eps"])
        )
    else:
        mean, variance = arguments[3:5]
        scale = _scale(builder, weight, wide(variance), node["eps"])
    centred = call("sub", wide(input), spread(mean))
    result = plan.Value(node.result.spec._replace(dtype=centred.dtype), input.device)
    builder.add(
        Node(
            MULTIPLY_ADD, (centred, spread(scale), 0.0 if bias is None else spread(bias)), (result,)
        )
    )
    result = result if input.dtype in REALS else call("cast", result, input.dtype)
    return (result, mean, variance) if is_training else (result,)


def _scale(builder: Builder, weight: Any, variance: plan.Value, eps: float) -> plan.Value:
    """Batch norm's factor for each channel, in float64 so that it rounds as the kernel's does."""
    call = builder.call
    deviation = call("sqrt", call("add", call("cast", variance, float64), eps))
    wide = 1.0 if weight is None else call("cast", weight, float64)
    return call("cast", call("div", wide, deviation), variance.dtype)
