"""The built-in optimizers: their options and state. The arithmetic is in `optimizer_steps`.

`foreach`, `fused` and `capturable` are speed hints that change nothing: every step is all three.
"""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import dtype as DType
from ctorch.frontend.autograd.used_rows import used_rows, watch
from ctorch.frontend.ops import optimizer_steps
from ctorch.frontend.tensor import Tensor
from ctorch.optim._fused import FusedOptimizer, Slots
from ctorch.optim.optimizer import Group, ParamsT


class SGD(FusedOptimizer):
    """Stochastic gradient descent, with optional momentum.

    Args:
        params: The tensors to update, or groups of them; see `Optimizer`.
        lr: The learning rate, by which the gradient or the velocity is multiplied.
        momentum: The share of the velocity that is carried into the next step.
        dampening: The share of each gradient that is left out of the velocity.
        weight_decay: Adds this multiple of each parameter to its gradient.
        nesterov: Steps by the gradient plus `momentum` times the new velocity.
        maximize: Climbs the gradient.
    """

    _op = optimizer_steps.SGD_STEP_

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("SGD: nesterov=True needs a momentum above 0 and no dampening")

    def _operands(self, group: Group) -> tuple[Slots, tuple[Any, ...]]:
        momentum, dampening = group["momentum"], group["dampening"]
        # The first gradient is not damped, and only a count can tell the op which that is.
        slots = ("momentum_buffer", "step" if dampening else None) if momentum else (None, None)
        options = group["weight_decay"], group["nesterov"], group["maximize"]
        return slots, (momentum, dampening, *options)

    def _state_dtype(self, param: Tensor) -> DType:
        return param.dtype  # nothing is squared

    def _initial_value(self, group: Group, name: str, state: dict[str, Tensor]) -> float:
        return float(name == "step" and "momentum_buffer" in state)


class Adam(FusedOptimizer):
    """Steps scaled by running averages of the gradient and of its square.

    Args:
        params: The tensors to update, or groups of them; see `Optimizer`.
        lr: The learning rate, which is about how far an element can move in a step.
        betas: The shares of the two averages that are carried into the next step.
        eps: Is added to the root of the average square, which divides the step.
        weight_decay: Adds this multiple of each parameter to its gradient.
        amsgrad: Divides by the largest average square so far.
        maximize: Climbs the gradient.
        decoupled_weight_decay: Applies `weight_decay` as `AdamW` does.
    """

    _op = optimizer_steps.ADAM_STEP_

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _operands(self, group: Group) -> tuple[Slots, tuple[Any, ...]]:
        slots = "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group["amsgrad"] else None, "step"
        decay = group["weight_decay"], group["decoupled_weight_decay"]
        return slots, (*group["betas"], group["eps"], *decay, group["maximize"])


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters instead of joining the gradient.

    Each step first multiplies a parameter by `1 - lr * weight_decay`. The other arguments are those
    of `Adam`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def _adopt_loaded(self) -> None:
        """The decay stays decoupled, also from Adam's state."""
        super()._adopt_loaded()
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class RMSprop(FusedOptimizer):
    """Steps scaled by the running mean square of the gradient; if `centered`, by its variance.

    `alpha` is the share of that mean that is carried into the next step, and `eps` is added to its
    root. `lr`, `momentum`, `weight_decay` and `maximize` are as in `SGD`.
    """

    _op = optimizer_steps.RMSPROP_STEP_

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            alpha=alpha,
            eps=eps,
            centered=centered,
            weight_decay=weight_decay,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _operands(self, group: Group) -> tuple[Slots, tuple[Any, ...]]:
        velocity = "momentum_buffer" if group["momentum"] else None
        slots = "square_avg", velocity, "grad_avg" if group["centered"] else None, "step"
        return slots, _options(group, "alpha", "eps", "momentum", "weight_decay", "maximize")


class Adagrad(FusedOptimizer):
    """Steps scaled by the sum of all squared gradients so far.

    The sum starts at `initial_accumulator_value`, and `eps` is added to its root. After n steps the
    rate is `lr / (1 + n * lr_decay)`. `weight_decay` and `maximize` are as in `SGD`.
    """

    _op = optimizer_steps.ADAGRAD_STEP_

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )
        self._create_state()  # PyTorch's Adagrad has its state from the start

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        if not (group["eps"] or group["initial_accumulator_value"]):
            for param in group["params"]:
                watch(param)

    def _update_batch(
        self, group: Group, params: list[Tensor], rate: Tensor, skip: Tensor | None
    ) -> None:
        if not group["eps"] and any(used_rows(param) is not None for param in params):
            raise ValueError(
                "Adagrad: an embedding with sparse=True has a dense gradient, so eps=0 would make "
                "NaN of the rows that were not looked up; leave eps positive"
            )
        super()._update_batch(group, params, rate, skip)

    def _operands(self, group: Group) -> tuple[Slots, tuple[Any, ...]]:
        return ("sum", "step"), _options(group, "lr_decay", "eps", "weight_decay", "maximize")

    def _initial_value(self, group: Group, name: str, state: dict[str, Tensor]) -> float:
        return group["initial_accumulator_value"] if name == "sum" else 0.0


class Adadelta(FusedOptimizer):
    """Steps scaled by the ratio of recent updates to recent gradients.

    `rho` is the share of both mean squares that is carried into the next step, and `eps` is added
    to each. `lr`, `weight_decay` and `maximize` are as in `SGD`.
    """

    _op = optimizer_steps.ADADELTA_STEP_

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            capturable=capturable,
            foreach=foreach,
            differentiable=differentiable,
        )

    def _check(self, options: Group) -> None:
        super()._check(options)
        if options["rho"] > 1:
            raise ValueError(f"Adadelta: rho must be in [0, 1], got {options['rho']}")

    def _operands(self, group: Group) -> tuple[Slots, tuple[Any, ...]]:
        slots = "square_avg", "acc_delta", "step"
        return slots, _options(group, "rho", "eps", "weight_decay", "maximize")


def _options(group: Group, *names: str) -> tuple[Any, ...]:
    return tuple([group[name] for name in names])
