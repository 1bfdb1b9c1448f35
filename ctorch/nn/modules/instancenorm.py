"""Instance normalisation."""

from __future__ import annotations

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.ndim == self._ranks[0]:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        if self.affine and input.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__}: expected {self.num_features} channels, got shape "
                f"{list(input.shape)}"
            )
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        from_input = self.training or not self.track_running_stats
        return F.instance_norm(input, *state, from_input, self.momentum or 0.0, self.eps)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sequence on its own.

    The input is [batch, channels, length], with or without the batch. The arguments are those of
    `BatchNorm1d`, but `affine` and `track_running_stats` are off by default, and with
    `momentum=None` the running statistics never change.
    """

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each image on its own. The arguments are `InstanceNorm1d`'s."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each volume on its own. The arguments are `InstanceNorm1d`'s."""

    _ranks = (4, 5)
