"""Optimizers that use the rows and columns of a parameter."""

from __future__ import annotations

import math

from ctorch.dispatch import bfloat16
from ctorch.frontend.calling.limits import finfo
from ctorch.frontend.ops.pointwise.comparison import maximum, minimum
from ctorch.frontend.tensor import Tensor
from ctorch.optim._composed import ComposedOptimizer, State
from ctorch.optim.optimizer import Group, ParamsT


def _refuse_complex(caller: str, param: Tensor) -> None:
    if param.is_complex():
        raise RuntimeError(f"{caller}: cannot optimize complex parameters; use Adam for those")


def _root_mean_square(tensor: Tensor) -> Tensor:
    return (tensor * tensor).mean().sqrt()


class Adafactor(ComposedOptimizer):
    """Keeps only the mean squared gradient of each row and column, and so takes little memory.

    At step n the new squares get the share `n ** beta2_decay` of those means. The gradient is
    divided by their root, which counts as at least `eps[0]`, or with None the dtype's epsilon, and
    is then clipped to a root mean square of `d`. The step is that times `min(lr, n ** -0.5)` times
    the parameter's own root mean square, or `eps[1]` if that is larger. `weight_decay` and
    `maximize` are as in `AdamW`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
        )

    def _check(self, options: Group) -> None:
        super()._check(options)
        decay, eps, d = options["beta2_decay"], options["eps"], options["d"]
        if decay > 0 or d < 1 or min(each or 0 for each in eps) < 0:
            raise ValueError(
                "Adafactor: needs beta2_decay <= 0, d >= 1 and no negative eps, got "
                f"{decay}, {d} and {eps}"
            )

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        _refuse_complex("Adafactor", param)
        if param.ndim < 2:
            return {"step": 0, "variance": 0}
        *batch, rows, columns = param.shape
        row_var, col_var = param.new_zeros(*batch, rows, 1), param.new_zeros(*batch, 1, columns)
        return {"step": 0, "row_var": row_var, "col_var": col_var}

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        floor, least_size = group["eps"]
        floor = finfo(param.dtype).eps if floor is None else floor
        share, squares = state["step"] ** group["beta2_decay"], grad * grad
        if param.ndim < 2:
            state["variance"] = variance = state["variance"].lerp(squares, share)
        else:
            state["row_var"] = rows = state["row_var"].lerp(squares.mean(-1, True), share)
            state["col_var"] = columns = state["col_var"].lerp(squares.mean(-2, True), share)
            variance = rows * columns / maximum(rows.mean(-2, True), floor)
        direction = grad * maximum(variance, floor * floor).rsqrt()
        size = maximum(_root_mean_square(param), least_size) * minimum(lr, state["step"].rsqrt())
        excess = maximum(_root_mean_square(direction) / group["d"], 1.0)
        return param * (1 - lr * group["weight_decay"]) - size / excess * direction


class Muon(ComposedOptimizer):
    """Steps matrices along the nearest orthogonal matrix to their momentum.

    That comes from `ns_steps` Newton-Schulz iterations with the polynomial `ns_coefficients`, after
    a division by the norm, which counts as at least `eps`. `adjust_lr_fn` scales `lr` by the shape:
    "original" (or None), or "match_rms_adamw" for AdamW's rates. `momentum` and `nesterov` are as
    in `SGD`, and `weight_decay` as in `AdamW`. Parameters that are not 2-D are refused.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )
        for param in self._parameters():
            _check_matrix(param)

    def _check(self, options: Group) -> None:
        super()._check(options)
        if options["adjust_lr_fn"] not in (None, "original", "match_rms_adamw"):
            raise ValueError(
                "Muon: adjust_lr_fn must be 'original' or 'match_rms_adamw', got "
                f"{options['adjust_lr_fn']!r}"
            )

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        _refuse_complex("Muon", param)
        _check_matrix(param)
        return {"momentum_buffer": 0}

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        momentum, (rows, columns) = group["momentum"], param.shape
        state["momentum_buffer"] = mean = state["momentum_buffer"].lerp(grad, 1 - momentum)
        direction = _orthogonalised(group, grad.lerp(mean, momentum) if group["nesterov"] else mean)
        factor = math.sqrt(max(1, rows / columns))
        if group["adjust_lr_fn"] == "match_rms_adamw":
            factor = 0.2 * math.sqrt(max(rows, columns))
        return param * (1 - lr * group["weight_decay"]) - lr * factor * direction.to(param.dtype)


def _check_matrix(param: Tensor) -> None:
    if param.ndim != 2:
        raise ValueError(
            f"Muon: optimizes only 2D parameters, got shape {list(param.shape)}; give the others "
            "to AdamW"
        )


def _orthogonalised(group: Group, matrix: Tensor) -> Tensor:
    """Push the singular values towards 1. Each product is rounded to bfloat16, as in PyTorch."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(group, matrix.mT).mT
    linear, cubic, quintic = group["ns_coefficients"]
    matrix = matrix.to(bfloat16)
    matrix = matrix / maximum(matrix.norm(), group["eps"])
    for _ in range(group["ns_steps"]):
        gram = matrix @ matrix.mT
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
