"""The limited-memory BFGS method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ctorch.frontend.core.modes import enable_grad, no_grad
from ctorch.frontend.ops.creation import zeros_like
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.ops.shape.pairs import paired, unpaired
from ctorch.frontend.tensor import Tensor
from ctorch.optim._line_search import Point, strong_wolfe
from ctorch.optim.optimizer import Optimizer, ParamsT

_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """A quasi-Newton method that estimates the curvature from its last `history_size` moves.

    A step makes up to `max_iter` moves and `max_eval` calls of its closure. It ends early once the
    gradient is within `tolerance_grad`, or a move or its gain within `tolerance_change`.
    `line_search_fn="strong_wolfe"` chooses each move's length, which is otherwise `lr`. `max_eval`
    is by default a quarter more than `max_iter`. The parameters must form one group.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if not float(lr) >= 0:
            raise ValueError(f"LBFGS: lr must be at least 0, got {lr}")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        self._only_group()

    def _only_group(self) -> dict[str, Any]:
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS: moves all its parameters together, so it takes one group")
        return self.param_groups[0]

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Minimise `closure`, which computes the loss and new gradients. Return its first loss."""
        group = self._only_group()
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError("LBFGS: line_search_fn must be None or 'strong_wolfe'")
        state = self.state[group["params"][0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        last_call, tolerance = state["func_evals"] + group["max_eval"], group["tolerance_change"]

        def evaluate() -> tuple[Any, Tensor]:
            state["func_evals"] += 1
            with enable_grad():
                loss = closure()
            return loss, self._flat_gradient()

        first_loss, gradient = evaluate()
        loss = float(first_loss)
        for moves in range(1, group["max_iter"] + 1):
            if _largest(gradient) <= group["tolerance_grad"]:
                break
            direction, length = _next_move(group, state, gradient)
            state.update(d=direction, t=length, prev_flat_grad=gradient, prev_loss=loss)
            start = Point(0.0, loss, float(gradient.dot(direction)), gradient)
            if start.slope > -tolerance:
                break
            if group["line_search_fn"]:
                calls_left = last_call - state["func_evals"]
                length, loss, _, gradient = self._search(
                    evaluate, start, direction, length, calls_left
                )
                state["t"] = length
            self._move(direction * length)
            if not group["line_search_fn"] and moves < group["max_iter"]:
                value, gradient = evaluate()
                loss = float(value)
            is_still = (
                _largest(direction) * length <= tolerance or abs(loss - start.loss) < tolerance
            )
            if is_still or state["func_evals"] >= last_call:
                break
        return first_loss

    def _search(
        self,
        evaluate: Callable[[], tuple[Any, Tensor]],
        start: Point,
        direction: Tensor,
        length: float,
        limit: int,
    ) -> Point:
        origins = [(param, param.clone()) for param in self._parameters()]

        def visit(step: float) -> Point:
            self._move(direction * step)
            try:
                loss, gradient = evaluate()
            finally:
                for param, origin in origins:
                    param.copy_(origin)
            return Point(step, float(loss), float(gradient.dot(direction)), gradient)

        return strong_wolfe(visit, start, length, 1e-9 / _largest(direction), limit)

    def _flat_gradient(self) -> Tensor:
        grads = [
            zeros_like(each) if each.grad is None else each.grad for each in self._parameters()
        ]
        return cat([(paired(each) if each.is_complex() else each).reshape(-1) for each in grads])

    def _move(self, change: Tensor) -> None:
        params = self._parameters()
        sizes = [each.numel() * (2 if each.is_complex() else 1) for each in params]
        for param, part in zip(params, change.split(sizes), strict=True):
            own = unpaired(part.view(-1, 2)) if param.is_complex() else part
            param.add_(own.view(param.shape))


def _largest(vector: Tensor) -> float:
    return float(vector.abs().amax())


def _next_move(
    group: dict[str, Any], state: dict[str, Any], gradient: Tensor
) -> tuple[Tensor, float]:
    """Learn from the last move, and return the direction and first length of the next."""
    state["n_iter"] += 1
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -gradient, min(1.0, 1 / float(gradient.abs().sum())) * float(group["lr"])
    history = state["old_dirs"], state["old_stps"], state["ro"]
    change, move = gradient - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := change.dot(move)) > _LEAST_CURVATURE:
        for entries, entry in zip(history, (change, move, 1 / curvature), strict=True):
            entries.append(entry)
            del entries[: -group["history_size"]]
        state["H_diag"] = curvature / change.dot(change)
    # The two-loop recursion multiplies by the estimate of the inverse Hessian.
    direction, shares, past = -gradient, [], list(zip(*history, strict=True))
    for change, move, weight in reversed(past):
        shares.append(move.dot(direction) * weight)
        direction = direction - change * shares[-1]
    direction = direction * state["H_diag"]
    for change, move, weight in past:
        direction = direction + move * (shares.pop() - change.dot(direction) * weight)
    return direction, float(group["lr"])
