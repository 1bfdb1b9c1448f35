"""Mixed precision: `autocast` lowers the forward pass, and `GradScaler` protects its gradients."""

from __future__ import annotations

import functools
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ctorch.dispatch import DeviceUnavailableError, bool_, float16, float32, int32, int64
from ctorch.dispatch import device as Device
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.registry import Key, key_for
from ctorch.frontend.calling.calls import call
from ctorch.frontend.core.autocast import autocast
from ctorch.frontend.core.modes import first_use
from ctorch.frontend.ops.creation import full
from ctorch.frontend.ops.optimizer_steps import UNSCALE_
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.tensor import Tensor
from ctorch.optim._built_in import BuiltInOptimizer
from ctorch.optim.optimizer import Optimizer

__all__ = ["autocast", "GradScaler"]


class GradScaler:
    """Scales the loss up so that small float16 gradients survive, and skips updates that overflow.

    For each window of batches: `scale(loss).backward()` for every batch, `unscale_(optimizer)` if
    the gradients are to be clipped, `step(optimizer)`, then `update()`. With the built-in
    optimizers none of these waits for the device.

    The scale lives on the device of the first loss. If `device` is named and missing from this
    machine, the scaler warns and is disabled. A disabled scaler, such as one with `enabled=False`,
    passes everything through.

    The scale starts at `init_scale`. An overflow multiplies it by `backoff_factor`, and
    `growth_interval` updates in a row without one multiply it by `growth_factor`.
    """

    def __init__(
        self,
        device: DeviceLike | None = None,
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and not (growth_factor > 1 > backoff_factor > 0 and 0 < init_scale < math.inf):
            raise AssertionError(  # the class of this error is PyTorch's
                "GradScaler: needs growth_factor > 1, backoff_factor in (0, 1) and a positive "
                f"init_scale, got {growth_factor}, {backoff_factor} and {init_scale}"
            )
        self._enabled = enabled and (device is None or _is_available(Device(device)))
        self._growth_factor = growth_factor
        self._backoff_factor = backoff_factor
        self._growth_interval = growth_interval
        # The scale and the count of good windows in a row: numbers until a loss names the device.
        self._initial = init_scale, 0
        self._tensors: tuple[Tensor, Tensor] | None = None
        # For this window: whether each unscaled optimizer overflowed, and which have stepped.
        self._overflowed: dict[Optimizer, Tensor] = {}
        self._stepped: set[Optimizer] = set()
        self._skipped: Tensor | bool = False

    @property
    def skipped(self) -> bool:
        """Whether the last update was skipped. Reading this waits for the device."""
        return bool(self._skipped)

    def scale(self, outputs: Any) -> Any:
        """A loss, or a list or tuple of them, times the current scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            if self._tensors is None:
                scale, streak = self._initial
                with first_use():
                    self._tensors = (
                        full((), scale, dtype=float32, device=outputs.device),
                        full((), streak, dtype=int32, device=outputs.device),
                    )
            return outputs * self._tensors[0].to(outputs.device)
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError(f"scale: expected a tensor or several, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Optimizer) -> Tensor:
        """Divide `optimizer`'s gradients by the scale, once per window.

        Returns whether all are finite, as a rank-0 bool tensor. A disabled scaler says True.
        """
        if not self._enabled:
            return full((), True)
        scale = self._in_use("unscale_")[0]
        if optimizer in self._overflowed:
            raise RuntimeError(
                "unscale_: unscale_() or step() has already been called on this optimizer in this "
                "window; call update() first"
            )
        batches: defaultdict[Key, list[Tensor]] = defaultdict(list)
        for group in optimizer.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    batches[param.grad._key].append(param.grad.detach())
        if any(key.dtype is float16 for key in batches):
            raise ValueError(
                "unscale_: float16 gradients would underflow; keep the parameters in float32 and "
                "run the forward pass under autocast"
            )
        overflowed, factor = scale.new_zeros((), dtype=bool_), 1 / scale
        for key, grads in batches.items():
            overflowed = overflowed.to(key.device)
            call(UNSCALE_, grads, overflowed, factor.to(key.device))
        self._overflowed[optimizer] = overflowed = overflowed.to(scale.device)
        return ~overflowed

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step(*args, **kwargs)` on unscaled gradients, unless any is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError("step: a closure's gradients cannot be unscaled; call it beforehand")
        if optimizer in self._stepped:
            raise RuntimeError(
                "step: step() has already been called on this optimizer in this window; call "
                "update() first"
            )
        self._in_use("step")
        if optimizer not in self._overflowed:
            self.unscale_(optimizer)
        self._stepped.add(optimizer)
        skip = self._overflowed[optimizer]
        self._note_skipped(skip)
        _count_update(optimizer, skip)
        # A step that was overridden or wrapped may do more than the op, so the host must decide.
        is_plain = getattr(optimizer.step, "__func__", None) is BuiltInOptimizer.step
        if isinstance(optimizer, BuiltInOptimizer) and is_plain and not (args or kwargs):
            return optimizer._update(skip)
        return None if skip else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the window. The scale shrinks after an overflow, and grows after a run of none.

        `new_scale`, a number or a tensor of one element, sets the scale instead.
        """
        if not self._enabled:
            return
        scale, streak = self._in_use("update")
        if self._overflowed:
            self._note_skipped(functools.reduce(Tensor.bitwise_or, self._overflowed.values()))
        if new_scale is not None:
            scale.copy_(
                new_scale.detach().reshape(()) if isinstance(new_scale, Tensor) else new_scale
            )
        elif self._overflowed and isinstance(self._skipped, Tensor):
            longer, grown = where(self._skipped, 0, streak + 1), scale * self._growth_factor
            is_due = longer >= self._growth_interval
            kept = where(is_due & (grown < math.inf), grown, scale)
            scale.copy_(where(self._skipped, scale * self._backoff_factor, kept))
            streak.copy_(where(is_due, 0, longer))
        else:
            raise AssertionError("update: no gradients were checked; call step(optimizer) first")
        self._overflowed.clear()
        self._stepped.clear()

    def _note_skipped(self, skipped: Tensor) -> None:
        """Write in place, which a captured step can repeat."""
        if not isinstance(self._skipped, Tensor):
            with first_use():
                self._skipped = skipped.new_empty(())
        self._skipped.copy_(skipped)

    def get_scale(self) -> float:
        """The current scale, or 1.0 if disabled. This waits for the device."""
        return float((self._tensors or self._initial)[0]) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by after `growth_interval` good windows."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Change `growth_factor`."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after an overflow."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Change `backoff_factor`."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """How many good windows in a row make the scale grow."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Change `growth_interval`."""
        self._growth_interval = new_interval

    def is_enabled(self) -> bool:
        """Whether this scaler does anything."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the run of good windows. Empty if disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": int((self._tensors or self._initial)[1]),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go back to what `state_dict()` returned, at the start of a window."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError(
                "load_state_dict: the state is empty, so it comes from a disabled GradScaler; "
                "leave it out, or disable this one too"
            )
        self._initial = state_dict["scale"], state_dict["_growth_tracker"]
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
        self._overflowed, self._stepped = {}, set()
        if isinstance(self._skipped, Tensor):
            self._skipped.fill_(False)
        for tensor, value in zip(self._tensors or (), self._initial, strict=False):
            tensor.fill_(value)

    def _in_use(self, caller: str) -> tuple[Tensor, Tensor]:
        if self._tensors is None:
            raise AssertionError(
                f"{caller}: no loss has been scaled; call scaler.scale(loss).backward() first"
            )
        return self._tensors


def _is_available(device: Device) -> bool:
    try:
        key_for(device, float32)
    except DeviceUnavailableError:
        warnings.warn(f"GradScaler: {device} is not available, so scaling is off", stacklevel=3)
        return False
    return True


def _count_update(optimizer: Optimizer, skip: Tensor) -> None:
    counts = getattr(optimizer, "_update_counts", None)
    if counts is None:
        with first_use():
            counts = optimizer._update_counts = skip.new_zeros(2, dtype=int64)
    counts.add_(stack([~skip, skip]).to(counts.device))
