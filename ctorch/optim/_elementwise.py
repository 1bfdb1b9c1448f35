"""The rarer optimizers that treat each element of a parameter by itself.

`foreach` and `capturable` are speed hints that change nothing.
"""

from __future__ import annotations

import math

from ctorch.frontend.autograd.used_rows import used_rows, watch
from ctorch.frontend.ops.optimizer_steps import bias_correction, descent_direction
from ctorch.frontend.ops.pointwise.comparison import maximum, where
from ctorch.frontend.tensor import Tensor
from ctorch.optim._composed import ComposedOptimizer, State
from ctorch.optim.optimizer import Group, ParamsT


def _decayed(group: Group, param: Tensor, grad: Tensor, lr: Tensor) -> tuple[Tensor, Tensor]:
    """Return the parameter and its gradient, with the weight decay applied to one of them."""
    if group.get("decoupled_weight_decay"):
        return param * (1 - lr * group["weight_decay"]), grad
    return param, descent_direction(param, grad, group["weight_decay"], False)


def _moments(group: Group, grad: Tensor, state: State) -> tuple[Tensor, Tensor]:
    """Advance Adam's running averages of the gradient and of its square, and return them."""
    beta1, beta2 = group["betas"]
    state["exp_avg"] = state["exp_avg"].lerp(grad, 1 - beta1)
    state["exp_avg_sq"] = state["exp_avg_sq"] * beta2 + grad * grad * (1 - beta2)
    return state["exp_avg"], state["exp_avg_sq"]


class Adamax(ComposedOptimizer):
    """Adam that scales its steps by a fading maximum of the gradient's size.

    That maximum is multiplied by the second of `betas` at each step, and `eps` is added to the
    size. The other arguments are those of `Adam`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        return {"step": 0, "exp_avg": 0, "exp_inf": 0}

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        beta1, beta2 = group["betas"]
        param, grad = _decayed(group, param, grad, lr)
        state["exp_avg"] = mean = state["exp_avg"].lerp(grad, 1 - beta1)
        state["exp_inf"] = peak = maximum(state["exp_inf"] * beta2, grad.abs() + group["eps"])
        return param - lr / bias_correction(beta1, state["step"]) * (mean / peak)


class NAdam(ComposedOptimizer):
    """Adam with Nesterov's momentum, which grows towards the first of `betas`.

    At step n it is that times `1 - 0.96 ** (n * momentum_decay) / 2`. The other arguments are those
    of `Adam`.
    """

    _scalar_state = ("step", "mu_product")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        return {"step": 0, "mu_product": 1, "exp_avg": 0, "exp_avg_sq": 0}

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        (beta1, beta2), step = group["betas"], state["step"]
        param, grad = _decayed(group, param, grad, lr)
        mean, square = _moments(group, grad, state)
        now, then = (
            beta1 * (1 - 0.96 ** (count * group["momentum_decay"]) / 2)
            for count in (step, step + 1)
        )
        state["mu_product"] = product = state["mu_product"] * now
        ahead = grad * ((1 - now) / (1 - product)) + mean * (then / (1 - product * then))
        return param - lr * ahead / ((square / bias_correction(beta2, step)).sqrt() + group["eps"])


class RAdam(ComposedOptimizer):
    """Adam that warms up by itself: it trusts the average square as that gains samples.

    The arguments are those of `Adam`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        return {"step": 0, "exp_avg": 0, "exp_avg_sq": 0}

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        (beta1, beta2), step = group["betas"], state["step"]
        param, grad = _decayed(group, param, grad, lr)
        mean, square = _moments(group, grad, state)
        length, limit = _average_length(beta2, step), 2 / (1 - beta2) - 1
        trust = (length - 4) * (length - 2) * limit / (length * ((limit - 4) * (limit - 2)))
        scale = (trust * bias_correction(beta2, step)).sqrt() / (square.sqrt() + group["eps"])
        return param - lr / bias_correction(beta1, step) * mean * where(length > 5, scale, 1.0)


def _average_length(beta: float, step: Tensor) -> Tensor:
    """Return the length of the even average that is as steady as a running one after `step`."""
    limit = 2 / (1 - beta) - 1
    length: Tensor = limit - 2 * step * beta**step / bias_correction(beta, step)
    if not beta:
        return length
    # Early on that difference cancels in float32. It is `step + f(h) - step * f(step * h)`, where
    # f(x) = coth(x) - 1 / x has a series.
    half = -math.log(beta) / 2
    x = step * half
    series = x * (1 / 3 - x * x * (1 / 45 - x * x * (2 / 945)))
    return where(x < 0.1, step * (1 - series) + (limit - 1 / half), length)


class SparseAdam(ComposedOptimizer):
    """Adam for tables, which leaves alone the rows that were not looked up, and their averages.

    The arguments are those of `Adam`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        for param in self.param_groups[-1]["params"]:
            watch(param)

    def _working_state(self, param: Tensor, kept: State, rate: Tensor) -> State:
        watch(param)  # a copy of an optimizer has added no groups
        state, looked_up = super()._working_state(param, kept, rate), used_rows(param)
        return state if looked_up is None else {**state, "looked_up": looked_up}

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        return {"step": 0, "exp_avg": 0, "exp_avg_sq": 0}

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        is_used, earlier = (grad != 0).any(-1, True), dict(state)
        if "looked_up" in state:
            is_used = is_used | state["looked_up"].view(-1, *[1] * (grad.ndim - 1))
        mean, square = _moments(group, grad, state)
        for name in ("exp_avg", "exp_avg_sq"):
            state[name] = where(is_used, state[name], earlier[name])
        first, second = (bias_correction(beta, state["step"]) for beta in group["betas"])
        change = lr * second.sqrt() / first * (mean / (square.sqrt() + group["eps"]))
        return where(is_used, param - change, param)


class ASGD(ComposedOptimizer):
    """SGD with a fading rate, whose state "ax" averages the parameters from step `t0` on.

    After n steps the rate is `lr / (1 + lambd * lr * n) ** alpha`. Each step also shrinks the
    parameters by the share `lambd` times that rate. `weight_decay` and `maximize` are as in `SGD`.
    """

    _scalar_state = ("step", "eta", "mu")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        return {"step": 0, "eta": float(group["lr"]), "mu": 1, "ax": 0}

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        param, grad = _decayed(group, param, grad, lr)
        param = param * (1 - group["lambd"] * state["eta"]) - state["eta"] * grad
        state["ax"] = state["ax"].lerp(param, state["mu"])
        state["eta"] = lr / (1 + group["lambd"] * lr * state["step"]) ** group["alpha"]
        state["mu"] = 1 / maximum(state["step"] - group["t0"], 1.0)
        return param


class Rprop(ComposedOptimizer):
    """Follows the gradient's sign, in steps that grow while it holds and shrink when it flips.

    Each element's step starts at `lr`. `etas` are the factors by which it shrinks and grows, and
    `step_sizes` the least and the greatest step. `maximize` climbs the gradient.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            etas=etas,
            step_sizes=step_sizes,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _check(self, options: Group) -> None:
        super()._check(options)
        if not 0 < options["etas"][0] < 1 < options["etas"][1]:
            raise ValueError(f"Rprop: etas must be in (0, 1) and above 1, got {options['etas']}")

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        return {"step": 0, "prev": 0, "step_size": float(group["lr"])}

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        agreement, size = grad * state["prev"], state["step_size"]
        shrunk, grown = (size * factor for factor in group["etas"])
        size = where(agreement > 0, grown, where(agreement < 0, shrunk, size))
        state["step_size"] = size = size.clamp(*group["step_sizes"])
        state["prev"] = where(agreement < 0, 0.0, grad)
        return param - state["prev"].sign() * size
