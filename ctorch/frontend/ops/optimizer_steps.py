"""Optimizer updates, each one op over all the parameters that share a dtype and device.

Whatever changes from step to step is a rank-0 tensor: the rate `lr`, the counts `steps`, and
`skip`, which cancels the update. So an update never waits for the device or branches on the host.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import FLOAT_DTYPES, Spec, bool_, float32
from ctorch.dispatch.dtypes import INEXACT_DTYPES, accumulation_dtype
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.ops.pointwise.comparison import maximum, where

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
        denominator = scale.sqrt() / bias_correction(beta2, count).sqrt() + eps
        param = param - lr / bias_correction(beta1, count) * (mean / denominator)
        commit(
            skip, (params[i], param), (exp_avgs[i], mean), (exp_avg_sqs[i], square), (step, count)
        )


def bias_correction(beta: float, count: Tensor) -> Tensor:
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


def _rmsprop_step(
    params: list[Tensor],
    grads: list[Tensor],
    square_avgs: list[Tensor],
    momentum_buffers: list[Tensor],
    grad_avgs: list[Tensor],
    steps: list[Tensor],
    lr: Tensor,
    skip: Tensor | None,
    alpha: float,
    eps: float,
    momentum: float,
    weight_decay: float,
    maximize: bool,
) -> None:
    for i, step in enumerate(steps):
        param, grad, square = widened([params[i], grads[i], square_avgs[i]])
        grad = descent_direction(param, grad, weight_decay, maximize)
        variance = square = square * alpha + grad * grad * (1 - alpha)
        if grad_avgs:
            mean = grad_avgs[i] + (grad - grad_avgs[i]) * (1 - alpha)
            variance = square - mean * mean
            commit(skip, (grad_avgs[i], mean))
        change = grad / (variance.sqrt() + eps)
        if momentum_buffers:
            change = momentum_buffers[i].to(grad.dtype) * momentum + change
            commit(skip, (momentum_buffers[i], change))
        commit(skip, (params[i], param - lr * change), (square_avgs[i], square), (step, step + 1))


RMSPROP_STEP_ = Operation(
    "rmsprop_step_(params[]!, grads[], square_avgs[]!, momentum_buffers[]!, grad_avgs[]!, steps[]!,"
    " lr, skip?; alpha, eps, momentum, weight_decay, maximize)",
    step_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_rmsprop_step,
)


def _adagrad_step(
    params: list[Tensor],
    grads: list[Tensor],
    sums: list[Tensor],
    steps: list[Tensor],
    lr: Tensor,
    skip: Tensor | None,
    lr_decay: float,
    eps: float,
    weight_decay: float,
    maximize: bool,
) -> None:
    for i, step in enumerate(steps):
        param, grad, total = widened([params[i], grads[i], sums[i]])
        grad = descent_direction(param, grad, weight_decay, maximize)
        total = total + grad * grad
        rate = lr / (1 + step.to(lr.dtype) * lr_decay) if lr_decay else lr
        param = param - rate * (grad / (total.sqrt() + eps))
        commit(skip, (params[i], param), (sums[i], total), (step, step + 1))


ADAGRAD_STEP_ = Operation(
    "adagrad_step_(params[]!, grads[], sums[]!, steps[]!, lr, skip?;"
    " lr_decay, eps, weight_decay, maximize)",
    step_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_adagrad_step,
)


def _adadelta_step(
    params: list[Tensor],
    grads: list[Tensor],
    square_avgs: list[Tensor],
    acc_deltas: list[Tensor],
    steps: list[Tensor],
    lr: Tensor,
    skip: Tensor | None,
    rho: float,
    eps: float,
    weight_decay: float,
    maximize: bool,
) -> None:
    for i, step in enumerate(steps):
        param, grad, square, moved = widened([params[i], grads[i], square_avgs[i], acc_deltas[i]])
        grad = descent_direction(param, grad, weight_decay, maximize)
        square = square * rho + grad * grad * (1 - rho)
        change = (moved + eps).sqrt() / (square + eps).sqrt() * grad
        moved = moved * rho + change * change * (1 - rho)
        commit(skip, (params[i], param - lr * change), (step, step + 1))
        commit(skip, (square_avgs[i], square), (acc_deltas[i], moved))


ADADELTA_STEP_ = Operation(
    "adadelta_step_(params[]!, grads[], square_avgs[]!, acc_deltas[]!, steps[]!, lr, skip?;"
    " rho, eps, weight_decay, maximize)",
    step_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_adadelta_step,
)


def _must_skip(grads: list[Tensor], skip: Tensor | None) -> Tensor:
    return grads[0].new_zeros((), dtype=bool_) if skip is None else skip.clone()


# Whether `skip` holds, or the device has met an error that it has yet to raise. The gradients are
# not read: they are operands so that a plan asks only after it has computed them.
MUST_SKIP = Operation(
    "must_skip(grads[], skip?)",
    lambda grads, skip: Spec((), bool_, ()),
    dtypes=INEXACT_DTYPES,
    decomposition=_must_skip,
)


def _unscale(grads: list[Tensor], overflowed: Tensor, factor: Tensor) -> None:
    for grad in grads:
        grad.mul_(factor)
        overflowed.bitwise_or_(~(grad.abs() < math.inf).all())


# Multiplies by the rank-0 float32 `factor`, and sets the rank-0 bool `overflowed` if any product
# is infinite or NaN. Otherwise it leaves `overflowed` as it is.
UNSCALE_ = Operation(
    "unscale_(grads[]!, overflowed!, factor)",
    lambda grads, overflowed, factor: None,
    dtypes=FLOAT_DTYPES,
    decomposition=_unscale,
)
