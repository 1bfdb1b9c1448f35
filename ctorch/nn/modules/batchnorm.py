"""Batch normalisation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from ctorch.dispatch import dtype as DType
from ctorch.dispatch import int64
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn import init
from ctorch.nn.modules._affine import Affine
from ctorch.nn.modules._members import Shortcut
from ctorch.nn.modules._printing import listed, settings
from ctorch.nn.modules.module import Module

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(Affine):
    """A scale and shift per channel, with running statistics for evaluation."""

    running_mean = Shortcut("_buffers")
    running_var = Shortcut("_buffers")
    num_batches_tracked = Shortcut("_buffers")
    _version = 2
    _optional_state = ("num_batches_tracked",)
    _ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, shape, element in (
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), int64),
        ):
            buffer = empty(shape, device=device, dtype=element) if track_running_stats else None
            self.register_buffer(name, buffer)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        """Go back to the initial weights and statistics."""
        super().reset_parameters()
        self.reset_running_stats()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            raise ValueError(
                f"{type(self).__name__}: expected {' or '.join(f'{n}D' for n in self._ranks)} "
                f"input, got shape {list(input.shape)}"
            )

    def extra_repr(self) -> str:
        return listed(
            self.num_features,
            settings(self, "eps", "momentum", "affine"),
            f"bias={self.bias is not None}",
            settings(self, "track_running_stats"),
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        is_tracking = self.training and self.track_running_stats and count is not None
        if self.training and not self.track_running_stats:
            mean = variance = None
        momentum: float | Tensor = self.momentum or 0.0
        if is_tracking and self.momentum is None:
            momentum = 1 / (count + 1).to(accumulation_dtype(mean.dtype))
        from_batch = self.training or mean is None
        normalise = self._normaliser()
        output = normalise(
            input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps
        )
        if is_tracking:
            count.add_(1)
        return output

    def _normaliser(self) -> Callable[..., Tensor]:
        return F.batch_norm


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of [batch, channels] or [batch, channels, length].

    Training uses the batch's statistics and updates the running ones, which evaluation uses.
    With `momentum=None` those are the plain average of all batches.

    Args:
        num_features: The number of channels.
        eps: Is added to the variance before its root is taken.
        momentum: The share of each new batch in the running statistics.
        affine: Whether to learn a scale and a shift for each channel.
        track_running_stats: If false, evaluation uses the batch's statistics too.
        bias: If false, only the scale is learned.
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for [batch, channels, height, width]. The arguments are the same."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for [batch, channels, depth, height, width]. The arguments are the same."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation whose training statistics cover the batches of all the ranks.

    Every rank must run its forward and backward passes. In one process it is plain batch norm.
    `process_group` holds those ranks, and None means all. The other arguments are those of
    `BatchNorm1d`.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(
                f"SyncBatchNorm: expected [batch, channels, ...], got shape {list(input.shape)}"
            )

    def _normaliser(self) -> Callable[..., Tensor]:
        from ctorch import distributed  # late: importing it sets RANK and its kin
        from ctorch.distributed._batch_norm import batch_norm_over

        group = self.process_group
        if self.training and distributed.is_initialized() and distributed.get_world_size(group) > 1:
            return partial(batch_norm_over, group)
        return F.batch_norm

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Any:
        """Return `module` with a `SyncBatchNorm` of the same tensors for each batch norm.

        The descendants are replaced in place, and each new layer gets `process_group`.
        """
        children = list(module._modules.items())
        if isinstance(module, _BatchNorm):
            options = module.eps, module.momentum, module.affine, module.track_running_stats
            plain, module = module, cls(module.num_features, *options, process_group, "meta")
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(module, name, getattr(plain, name))
            module.training = plain.training
        for name, child in children:
            if child is not None:
                module._modules[name] = cls.convert_sync_batchnorm(child, process_group)
        return module
