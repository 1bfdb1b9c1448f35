"""Folding a batch norm with fixed statistics into the layer before it."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import HALF_DTYPES
from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._ir import Node, Plan
from ctorch.plan.passes._cleanup import remove_dead_code


def fold_batch_norm(plan: Plan) -> Plan:
    """Scale the weight of a convolution or linear layer, rather than its result.

    A weight that is an input is scaled in every run, so it must be smaller than the result.
    """
    users, kept = plan.users(), plan.kept

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        if node.name != "batch_norm_inference":
            return None
        input, gain, shift, mean, variance, eps = arguments
        layer, original = builder.producers.get(input), node["input"]
        if layer is None or layer.name != {2: "linear", 4: "conv2d"}.get(len(input.shape)):
            return None
        source, weight, bias, *settings = layer.arguments
        is_free = all(each in builder.constants for each in (weight, mean, variance))
        is_shared = len(users[original]) > 1 or original in kept
        if is_shared or input.dtype in HALF_DTYPES or not (is_free or weight.nbytes < input.nbytes):
            return None
        call = builder.call
        scale = call("rsqrt", call("add", variance, eps))
        scale = scale if gain is None else call("mul", scale, gain)
        weight = call(
            "mul", weight, call("view", scale, scale.shape + (1,) * len(weight.shape[1:]))
        )
        bias = call("mul", call("neg", mean) if bias is None else call("sub", bias, mean), scale)
        bias = bias if shift is None else call("add", bias, shift)
        return builder.emit(layer.op, source, weight, bias, *settings)

    return remove_dead_code(rewrite(plan, visit))
