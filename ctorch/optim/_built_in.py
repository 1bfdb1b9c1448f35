"""What the built-in first-order optimizers share: their checks, their step and their rates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ctorch.dispatch import dtype as DType
from ctorch.dispatch import float16, float32
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.dispatch.registry import Key, key_for
from ctorch.frontend.calling.calls import call
from ctorch.frontend.core.modes import (
    call_with,
    capturing,
    enable_grad,
    get_mode,
    set_mode,
    uncaptured,
)
from ctorch.frontend.ops.creation import full
from ctorch.frontend.ops.optimizer_steps import MUST_SKIP
from ctorch.frontend.tensor import Tensor
from ctorch.optim._overridden import checking_overrides, may_be_overridden
from ctorch.optim.optimizer import Group, Optimizer, ParamsT

_NON_NEGATIVE = (
    "lr",
    "lr_decay",
    "weight_decay",
    "eps",
    "momentum",
    "momentum_decay",
    "alpha",
    "rho",
    "initial_accumulator_value",
)


class BuiltInOptimizer(Optimizer):
    """A step never reads a tensor's values, so it can be queued on a device or captured."""

    _has_overriding_parameters = False

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        # By group and dispatch key: the rate as last seen, and the tensor that holds it.
        self._rates: dict[tuple[int, Key], tuple[float, Tensor]] = {}
        self._check(defaults)
        super().__init__(params, defaults)

    def _check(self, options: Group) -> None:
        caller = type(self).__name__
        if options.get("differentiable"):
            raise NotImplementedError(
                f"{caller}: differentiable=True is not supported; write the update in tensor ops"
            )
        if isinstance(options["lr"], Tensor) and options["lr"].numel() != 1:
            raise ValueError(f"{caller}: a tensor lr must have one element")
        for name in _NON_NEGATIVE:
            value = options.get(name, 0)
            if not isinstance(value, Tensor | tuple | list) and not value >= 0:
                raise ValueError(f"{caller}: {name} must be at least 0, got {value}")
        betas = options.get("betas", (0, 0))
        if len(betas) != 2 or any(isinstance(beta, Tensor) or not 0 <= beta < 1 for beta in betas):
            raise ValueError(f"{caller}: betas must be two numbers in [0, 1), got {betas}")

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            self._check(self.defaults | param_group)
        super().add_param_group(param_group)
        if any(map(may_be_overridden, param_group["params"])):
            self._has_overriding_parameters = True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Call `closure` if given, update the parameters with gradients, and return its result."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._update(None)
        return loss

    def _update(self, skip: Tensor | None) -> None:
        """Take a step, which changes nothing if the rank-0 `skip` is true or an error is due."""
        mode = get_mode()
        if mode.overrides and (self._has_overriding_parameters or mode.overrides.modes):
            with checking_overrides(self):
                return call_with(None, self._update, skip)
        set_mode(mode.below_autocast(False))  # cheaper than `with no_grad()`
        try:
            for index, group in enumerate(self.param_groups):
                batches: dict[Key, list[Tensor]] = defaultdict(list)
                for param in group["params"]:
                    if param._grad is not None:
                        batches[param._key].append(param)
                for key, params in batches.items():
                    here = None if skip is None else skip.to(key.device)
                    if key.backend.defers_errors:
                        here = call(MUST_SKIP, [param._grad for param in params], here)
                    self._update_batch(group, params, self._rate(index, key), here)
        finally:
            set_mode(mode)

    def _update_batch(
        self, group: Group, params: list[Tensor], rate: Tensor, skip: Tensor | None
    ) -> None:
        """Update those `params` of a group that have gradients and share a dtype and device."""
        raise NotImplementedError

    def _state_dtype(self, param: Tensor) -> DType:
        """In float16 a small gradient's square is zero, and the next step divides by that."""
        return float32 if param._key.dtype is float16 else param._key.dtype

    def _rate(self, index: int, key: Key) -> Tensor:
        lr = self.param_groups[index]["lr"]
        seen, rate = self._rates.get((index, key), (None, None))
        capture = capturing.get()
        if rate is not None and not capture and not isinstance(lr, Tensor) and seen == lr:
            return rate
        element = accumulation_dtype(key.dtype.to_real())
        if isinstance(lr, Tensor):
            return lr.detach().to(key.device, element).reshape(())
        if capture:
            return capture.setting(self.param_groups[index], "lr", key_for(key.device, element))
        with uncaptured():  # so that a compiled step has the same ops whether or not it changes
            if rate is None:
                rate = full((), lr, dtype=element, device=key.device)
            else:
                rate.fill_(lr)
        self._rates[index, key] = lr, rate
        return rate

    def _adopt_loaded(self) -> None:
        for group in self.param_groups:
            group.update(self.defaults | group)  # files from older programs lack newer options
        for param in self._parameters():
            if param in self.state:
                self.state[param] = {
                    name: scalar_state(param, value) if name in self._scalar_state else value
                    for name, value in self.state[param].items()
                    if value is not None
                }

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rates": {}}


def scalar_state(param: Tensor, value: float | Tensor) -> Tensor:
    """Return `value` as a step count is kept: in float32, of rank 0, and beside `param`."""
    if isinstance(value, Tensor):
        return value.to(param.device, float32).reshape(())
    return full((), value, dtype=float32, device=param.device)
