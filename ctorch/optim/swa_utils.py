"""Averages of a model's weights over training, even or exponential."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core.modes import capturing, no_grad
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import tensor
from ctorch.nn.modules.batchnorm import _BatchNorm
from ctorch.nn.modules.module import Module
from ctorch.optim._curves import cosine_fall
from ctorch.optim._scheduler import LRScheduler, per_group
from ctorch.optim.optimizer import Optimizer

__all__ = [
    "AveragedModel",
    "SWALR",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Both take the average so far, the model's values and how many models the average holds.
Average: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
AverageInPlace: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], None]


def _even(average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    return average + (value - average) / (count + 1)


def _started(average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    return where(count == 0, value, average)


def _decaying(decay: float, average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    if average.dtype.is_differentiable:
        return average.lerp(value, 1 - decay)
    return average * decay + value * (1 - decay)


@no_grad()
def _for_each(
    function: Average, averages: Sequence[Tensor], values: Sequence[Tensor], count: Tensor
) -> None:
    for average, value in zip(averages, values, strict=True):
        # A program that calls this itself may count with a number, or with None for an EMA.
        here = count.to(average.device) if isinstance(count, Tensor) else count
        average.copy_(function(average, value, here))


def get_swa_avg_fn() -> Average:
    """Return the `avg_fn` that gives every model the same share."""
    return _even


def get_swa_multi_avg_fn() -> AverageInPlace:
    """Return the `multi_avg_fn` that gives every model the same share."""
    return partial(_for_each, _even)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that keeps `decay` of the average at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay of an average must be in [0, 1], got {decay}")
    return partial(_decaying, decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageInPlace:
    """A `multi_avg_fn` that keeps `decay` of the average at each update."""
    return partial(_for_each, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, as `module`, that holds the average of those given to it.

    The copy is moved to `device`, if one is named. The average is even, unless
    `avg_fn(average, value, count)` returns each tensor's, or
    `multi_avg_fn(averages, values, count)` writes them all; `count` is how many models it holds so
    far. Buffers are averaged with `use_buffers`, and otherwise follow the latest model.
    """

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageInPlace | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise AssertionError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model).to(device=device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take `model` into the average. This can be compiled."""
        averages, latest = (
            [*each.parameters(), *(each.buffers() if self.use_buffers else ())]
            for each in (self.module, model)
        )
        values = [value.to(own.device) for own, value in zip(averages, latest, strict=True)]
        update = self.multi_avg_fn or partial(_for_each, self.avg_fn or _even)
        # The user's function must not see the first model. Only a capture cannot know which it is.
        if not (self.avg_fn or self.multi_avg_fn) or capturing.get() or self.n_averaged:
            update(averages, values, self.n_averaged)
        _for_each(_started, averages, values, self.n_averaged)
        if not self.use_buffers:
            for own, value in zip(self.module.buffers(), model.buffers(), strict=True):
                own.copy_(value)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Measure batch norm's statistics anew in one pass over `loader`, as averaged weights need.

    `model` is called on each batch, or on the first item of one that is a list or tuple, after that
    has moved to `device`.
    """
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        model.train()
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        for batch in loader:
            model((batch[0] if isinstance(batch, list | tuple) else batch).to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` in `anneal_epochs` steps, and holds it there.

    `anneal_strategy` is the curve, "cos" or "linear". `swa_lr` may be a list with one per group.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if anneal_strategy not in ("cos", "linear") or anneal_epochs < 0:
            raise ValueError(
                "SWALR: anneal_strategy must be 'cos' or 'linear', and anneal_epochs at least 0, "
                f"got {anneal_strategy!r} and {anneal_epochs}"
            )
        targets = per_group("SWALR", "swa_lr", optimizer, swa_lr)
        for group, target in zip(optimizer.param_groups, targets, strict=True):
            group["swa_lr"] = target
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        before, now = (self._way_left(self._step_count - back) for back in (2, 1))
        kept = now / before if before else 0.0
        groups = self.optimizer.param_groups
        return [each["swa_lr"] + (each["lr"] - each["swa_lr"]) * kept for each in groups]

    def _way_left(self, steps: int) -> float:
        if max(steps, 0) >= self.anneal_epochs:
            return 0.0
        done = max(steps, 0) / self.anneal_epochs
        return cosine_fall(done) if self._anneal_strategy == "cos" else 1 - done
