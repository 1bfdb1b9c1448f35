"""The plan compiler: fused kernels, channels-last convolutions, and replay as a CUDA graph."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import HALF_DTYPES, float32, preferences, registry
from ctorch.plan import Node, Plan, passes, values_in
from ctorch_cuda_cupy.cudnn import graphs
from ctorch_cuda_cupy.kernels import shared
from ctorch_cuda_cupy.plans import batching, forms, gates, grouping, joining, lowering, pooling
from ctorch_cuda_cupy.plans.halves import KeepingProgram, keep_halves
from ctorch_cuda_cupy.plans.program import GraphProgram

_KEEP_THEIR_LAYOUT = ("batch_norm", "max_pool2d", "avg_pool2d")


def compile_plan(plan: Plan) -> Any:
    values = values_in(each for node in plan.nodes for each in (*node.operands, *node.results))
    if any(value.dtype.is_complex for value in values):  # CuPy's calls are not captured
        return NotImplemented
    plan = passes.tidy(passes.decompose(passes.unfuse(plan), keeps=_has_kernel))
    if any(node.name in shared.NAMES for node in plan.nodes):
        return NotImplemented
    plan = passes.use_channels_last(
        plan, _wants_channels_last, lambda node: node.name.startswith(_KEEP_THEIR_LAYOUT)
    )
    plan = grouping.group(joining.join(lowering.lower(plan)))
    plan, weights = keep_halves(gates.pack_gates(pooling.join_pools(plan)))
    plan = batching.batch_updates(passes.place_writes(batching.batch_groups(plan)))
    return KeepingProgram(plan, weights) if weights else GraphProgram(plan)


def _has_kernel(node: Node) -> bool:
    if node.is_pointwise:
        return forms.is_pointwise(node)
    if node.name == "batch_norm_update_":  # its parts fuse, and those of all layers share a launch
        return False
    first = next(values_in((*node.arguments, *node.results)))
    return bool(registry.kernels_for(node.op, "cuda", first.dtype))


def _wants_channels_last(node: Node) -> bool:
    """Tensor cores read channels-last, so cuDNN would otherwise convert at every convolution."""
    if not node.name.startswith("conv2d") or not graphs.is_usable():
        return False
    element = node.result.dtype
    rounds = element is float32 and preferences.current.convolution_tf32
    is_so_already = any(each.order == (0, 2, 3, 1) for each in node.operands)
    return element in HALF_DTYPES or rounds or is_so_already
