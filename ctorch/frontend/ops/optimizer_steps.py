"""Optimizer updates, each one op over all the parameters that share a dtype and device.

Whatever changes from step to step is a rank-0 tensor: the rate `lr`, the counts `steps`, and
`skip`, which cancels the update. So an update never waits for the device or branches on the host.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import FLOAT_DTYPES, Spec, float32
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.ops.comparison import maximum, where
from ctorch.frontend.schema import Operation

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def step_rule(params: list[Spec], *others: Any) -> None:
    """Each list but the last, `steps`, is empty or matches the parameters."""
    *slots, steps = (each for each in others if type(each) is list)
    expected = [(param.shape, params[0].dtype) for param in params]
    for specs in (params, *slots):
        found = [(spec.shape, spec.dtype) for spec in specs]
        if found and found != expected:
            raise RuntimeError(
                f"gradients and optimizer state must match their parameters: got {found} for "
                f"{expected}. Create the optimizer after moving or converting the model"
            )
    if steps and [(step.shape, step.dtype) for step in steps] != [((), float32)] * len(params):
        raise RuntimeError("each parameter needs one step count, a rank-0 float32 tensor")


def widened(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each.to(accumulation_dtype(each.dtype)) for each in tensors]


def commit(skip: Tensor | None, *updates: tuple[Tensor, Tensor]) -> None:
    """Write each (target, new value), unless `skip` holds."""
    for target, value in updates:
        target.copy_(value if skip is None else where(skip, target, value))


def descent_direction(param: Tensor, grad: Tensor, weight_decay: float, maximize: bool) -> Tensor:
    grad = -grad if maximize else grad
    return grad + weight_decay * param if weight_decay else grad


def _sgd_step(
    params: list[Tensor],
    grads: list[Tensor],
    momentum_buffers: list[Tensor],
    steps: list[Tensor],
    lr: Tensor,
    skip: Tensor | None,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
    maximize: bool,
) -> None:
    for i, (param, grad) in enumerate(zip(widened(params), widened(grads), strict=True)):
        grad = descent_direction(param, grad, weight_decay, maximize)
        if momentum_buffers:
            damped = grad
            if steps:  # the first gradient fills the buffer undamped
                damped = where(steps[i] == 0, grad, grad * (1 - dampening))
                commit(skip, (steps[i], steps[i] + 1))
            velocity = momentum_buffers[i].to(grad.dtype) * momentum + damped
            commit(skip, (momentum_buffers[i], velocity))
            grad = grad + momentum * velocity if nesterov else velocity
        commit(skip, (params[i], param - lr * grad))


SGD_STEP_ = Operation(
    "sgd_step_(params[]!, grads[], momentum_buffers[]!, steps[]!, lr, skip?;"
    " momentum, dampening, weight_decay, nesterov, maximize)",
    step_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_sgd_step,
)


def _adam_step(
    params: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    max_exp_avg_sqs: list[Tensor],
    steps: list[Tensor],
    lr: Tensor,
    skip: Tensor | None,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    maximize: bool,
) -> None:
    for i, step in enumerate(steps):
        param, grad, mean, square = widened([params[i], grads[i], exp_avgs[i], exp_avg_sqs[i]])
        grad = descent_direction(param, grad, 0 if decoupled else weight_decay, maximize)
        if decoupled and weight_decay:
            param = param * (1 - lr * weight_decay)
        count = (step + 1).to(param.dtype)
        mean = mean + (grad - mean) * (1 - beta1)
        scale = square = square * beta2 + grad * grad * (1 - beta2)
        if max_exp_avg_sqs:
            scale = maximum(max_exp_avg_sqs[i], square)
            commit(skip, (max_exp_avg_sqs[i], scale))
        denominator = scale.sqrt() / _bias_correction(beta2, count).sqrt() + eps
        param = param - lr / _bias_correction(beta1, count) * (mean / denominator)
        commit(
            skip, (params[i], param), (exp_avgs[i], mean), (exp_avg_sqs[i], square), (step, count)
        )


def _bias_correction(beta: float, count: Tensor) -> Tensor:
    """`1 - beta ** count`. Written that way, float32 would lose four digits for beta = 0.999."""
    half = (count * (math.log(beta) / 2 if beta else -math.inf)).tanh()
    return 2 * half / (half - 1)


ADAM_STEP_ = Operation(
    "adam_step_(params[]!, grads[], exp_avgs[]!, exp_avg_sqs[]!, max_exp_avg_sqs[]!, steps[]!,"
    " lr, skip?; beta1, beta2, eps, weight_decay, decoupled, maximize)",
    step_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_adam_step,
)
