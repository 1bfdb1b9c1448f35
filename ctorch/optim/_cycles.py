"""Schedules under which the rate rises as well as falls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ctorch.optim._curves import cosine_fall
from ctorch.optim._scheduler import LRScheduler, per_group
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


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` for `pct_start` of the run, then lowers it to nearly nothing.

    It starts at `max_lr / div_factor`, and ends at that over `final_div_factor`. Momentum, or the
    first of Adam's betas, moves the opposite way. Step it after every batch.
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
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(
                f"OneCycleLR: {type(optimizer).__name__} has no momentum; pass cycle_momentum=False"
            )
        self.total_steps = math.prod(counts)
        self._schedule_phases = _phases(self.total_steps, pct_start, three_phase)
        self._anneal_func_type = anneal_strategy
        self.cycle_momentum = cycle_momentum
        options = {"max_lr": max_lr}
        if cycle_momentum:
            self.use_beta1 = "betas" in optimizer.defaults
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
            if self.use_beta1:
                group["betas"] = annealed(group, "momentum"), *group["betas"][1:]
            else:
                group["momentum"] = annealed(group, "momentum")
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
