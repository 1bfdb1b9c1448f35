"""Schedules under which the rate rises as well as falls."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ctorch.optim._curves import cosine_fall
from ctorch.optim._scheduler import LRScheduler, callable_state, per_group
from ctorch.optim.optimizer import Optimizer


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine, and then starts again from the top.

    The first fall takes `T_0` steps, and each later one `T_mult` times as many as the one before.
    `step` also takes a fractional epoch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if not all(isinstance(each, int) and each > 0 for each in (T_0, T_mult)):
            raise ValueError(
                "CosineAnnealingWarmRestarts: T_0 and T_mult must be positive integers, got "
                f"{T_0} and {T_mult}"
            )
        self.T_0 = self.T_i = T_0
        self.T_mult = T_mult
        self.eta_min = eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        height = cosine_fall(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Advance by one, or jump to `epoch`. It stands still on skipped updates."""
        if self._stands_still() and epoch is None:
            return
        if epoch is None:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        elif epoch < 0:
            raise ValueError(f"CosineAnnealingWarmRestarts: the epoch is negative: {epoch}")
        else:
            self.T_i, self.T_cur = self.T_0, epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self.last_epoch = math.floor(epoch)
        self._follow(self.get_lr)


def _uses_beta1(caller: str, optimizer: Optimizer) -> bool:
    if not {"momentum", "betas"} & optimizer.defaults.keys():
        raise ValueError(
            f"{caller}: {type(optimizer).__name__} has no momentum; pass cycle_momentum=False"
        )
    return "betas" in optimizer.defaults


def _set_momentum(group: dict[str, Any], value: float, use_beta1: bool) -> None:
    if use_beta1:
        group["betas"] = value, *group["betas"][1:]
    else:
        group["momentum"] = value


class CyclicLR(LRScheduler):
    """Moves the rate up from `base_lr` to `max_lr` and down again, in straight lines, for ever.

    It rises for `step_size_up` steps, and falls for `step_size_down`, by default as many. The peaks
    are level for `mode` "triangular", halve each cycle for "triangular2", and fade by `gamma` each
    step for "exp_range". Or `scale_fn` gives their height, from the number of the "cycle" or of the
    "iterations", as `scale_mode` says.

    With `cycle_momentum`, the momentum, or the first of Adam's betas, falls from `max_momentum` to
    `base_momentum` as the rate rises. Each of the four limits may be a list with one per group.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(
                "CyclicLR: give a scale_fn, or the mode triangular, triangular2 or exp_range, "
                f"not {mode!r}"
            )
        self.max_lrs = per_group("CyclicLR", "max_lr", optimizer, max_lr)
        down = step_size_up if step_size_down is None else step_size_down
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        own_scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.scale_mode = scale_mode if scale_fn else own_scale_mode
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self.use_beta1 = _uses_beta1("CyclicLR", optimizer)
            self.base_momentums = per_group("CyclicLR", "base_momentum", optimizer, base_momentum)
            self.max_momentums = per_group("CyclicLR", "max_momentum", optimizer, max_momentum)
        if last_epoch == -1:
            self._set_rates(per_group("CyclicLR", "base_lr", optimizer, base_lr))
            for index, group in enumerate(optimizer.param_groups if cycle_momentum else ()):
                group["max_momentum"] = self.max_momentums[index]
                group["base_momentum"] = self.base_momentums[index]
        super().__init__(optimizer, last_epoch)

    def scale_fn(self, x: float) -> float:
        """Return the height of the peak in cycle `x`, counted from 1, or at iteration `x`."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "triangular2":
            return math.pow(0.5, x - 1)
        return math.pow(self.gamma, x) if self.mode == "exp_range" else 1.0

    def get_lr(self) -> list[Any]:
        cycles, done = divmod(self.last_epoch / self.total_size, 1)
        is_rising = done < self.step_ratio
        height = done / self.step_ratio if is_rising else (1 - done) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        for index, group in enumerate(self.optimizer.param_groups if self.cycle_momentum else ()):
            low, high = self.base_momentums[index], self.max_momentums[index]
            _set_momentum(group, high - (high - low) * height, self.use_beta1)
        limits = zip(self.base_lrs, self.max_lrs, strict=True)
        return [low + (high - low) * height for low, high in limits]

    def state_dict(self) -> dict[str, Any]:
        """A `scale_fn` stays out, except for its attributes if it is a callable object."""
        return super().state_dict() | {"_scale_fn_custom": callable_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(state_dict["_scale_fn_custom"])
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` for `pct_start` of the run, then lowers it to nearly nothing.

    Step it after every batch. The run has `total_steps`, or else `epochs * steps_per_epoch`, and a
    step beyond them is an error. The rate starts at `max_lr / div_factor`, and ends at that over
    `final_div_factor`. `anneal_strategy` is the curve of each phase, "cos" or "linear". With
    `three_phase` the rate first returns to its start as fast as it rose. `cycle_momentum`,
    `base_momentum` and `max_momentum` are as in `CyclicLR`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(
                "OneCycleLR: give total_steps, or epochs and steps_per_epoch, as positive integers"
            )
        if not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                "OneCycleLR: pct_start must be in [0, 1] and anneal_strategy 'cos' or 'linear', "
                f"got {pct_start} and {anneal_strategy!r}"
            )
        self.total_steps = math.prod(counts)
        self._schedule_phases = _phases(self.total_steps, pct_start, three_phase)
        self._anneal_func_type = anneal_strategy
        self.cycle_momentum = cycle_momentum
        options = {"max_lr": max_lr}
        if cycle_momentum:
            self.use_beta1 = _uses_beta1("OneCycleLR", optimizer)
            options |= {"max_momentum": max_momentum, "base_momentum": base_momentum}
        columns = {
            name: per_group("OneCycleLR", name, optimizer, options[name]) for name in options
        }
        for index, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
            group.update({name: column[index] for name, column in columns.items()})
            group["initial_lr"] = group["max_lr"] / div_factor
            group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: tried to step {self.last_epoch} times in a cycle of "
                f"{self.total_steps} steps; raise total_steps"
            )
        start, phase = 0.0, self._schedule_phases[0]
        for following in self._schedule_phases[1:]:
            if self.last_epoch > phase["end_step"]:
                start, phase = phase["end_step"], following
        length = phase["end_step"] - start
        done = (self.last_epoch - start) / length if length else 1
        left = cosine_fall(done) if self._anneal_func_type == "cos" else 1 - done

        def annealed(group: dict[str, Any], quantity: str) -> float:
            first, last = group[phase[f"start_{quantity}"]], group[phase[f"end_{quantity}"]]
            return last + (first - last) * left

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            _set_momentum(group, annealed(group, "momentum"), self.use_beta1)
        return [annealed(group, "lr") for group in self.optimizer.param_groups]


def _phases(total_steps: int, pct_start: float, three_phase: bool) -> list[dict[str, Any]]:
    """Where each stretch of a cycle ends, and the options between which it moves."""
    rise = pct_start * total_steps
    start, peak = ("initial_lr", "max_momentum"), ("max_lr", "base_momentum")
    stops = [(rise - 1, peak), (2 * rise - 2, start)][: 1 + three_phase]
    phases = []
    for end_step, end in [*stops, (total_steps - 1, ("min_lr", "max_momentum"))]:
        rates = {"start_lr": start[0], "end_lr": end[0]}
        momenta = {"start_momentum": start[1], "end_momentum": end[1]}
        phases.append({"end_step": end_step, **rates, **momenta})
        start = end
    return phases
