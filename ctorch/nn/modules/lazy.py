"""Layers that take the size of their input from the first call, and then become ordinary ones."""

from __future__ import annotations

from typing import Any, ClassVar

from ctorch.dispatch import Shape
from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core.modes import capturing, first_use, no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._ranks import check_rank
from ctorch.nn.modules._state import own_slots
from ctorch.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d, _BatchNorm, _NormBase
from ctorch.nn.modules.conv import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    _ConvNd,
)
from ctorch.nn.modules.instancenorm import InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
from ctorch.nn.modules.linear import Linear
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
    "LazyModuleMixin",
]


class LazyModuleMixin(Module):
    """A module whose first call runs `initialize_parameters`, and makes it a `cls_to_become`."""

    cls_to_become: ClassVar[type[Module] | None] = None
    _is_initialized = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._is_initialized:
            # A capture ends by putting tensors back, which would leave an ordinary layer empty.
            if (capture := capturing.get()) and self.has_uninitialized_params():
                capture.refuse(
                    f"a {type(self).__name__} has no weights yet", "Call the model once first"
                )
            with first_use(), no_grad():
                self.initialize_parameters(*args, **kwargs)
            if self.has_uninitialized_params():
                raise RuntimeError(f"{type(self).__name__}: initialize_parameters left some out")
            if self.cls_to_become is not None:
                self.__class__ = self.cls_to_become  # type: ignore[assignment]
                return self(*args, **kwargs)
            self._is_initialized = True
        return super().__call__(*args, **kwargs)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize and fill the uninitialized tensors, given the first call's arguments."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize_parameters()")

    def has_uninitialized_params(self) -> bool:
        """Return whether any of this module's own tensors still has no shape."""
        return any(is_lazy(slot.tensor) for slot in own_slots(self))


class _LazyLayer(LazyModuleMixin):
    """A layer that takes all the ordinary one's arguments but the first, the input's size."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]
        for _, _, name, tensor in list(own_slots(self)):
            if tensor.ndim:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=tensor.device, dtype=tensor.dtype))

    def reset_parameters(self) -> None:
        """Draw the initial weights again, once they have a shape."""
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def _materialize(self, weight: Shape, others: Shape) -> None:
        """Give the unset tensors these shapes and their initial values. Loaded ones stay."""
        if not self.has_uninitialized_params():
            return
        loaded = []
        for _, _, name, tensor in own_slots(self):
            if is_lazy(tensor):
                tensor.materialize(weight if name == "weight" else others)
            else:
                loaded.append((tensor, tensor.clone()))
        self.reset_parameters()
        for tensor, values in loaded:
            tensor.copy_(values)


class LazyLinear(_LazyLayer, Linear):
    """A `Linear` that takes `in_features` from its first input.

    Give the arguments of `Linear` without that one, as in `LazyLinear(10)`. The first call makes
    the weights, and turns the layer into a plain `Linear`.
    """

    cls_to_become = Linear

    def initialize_parameters(self, input: Tensor) -> None:
        self.in_features = input.shape[-1] if is_lazy(self.weight) else self.weight.shape[1]
        self._materialize((self.out_features, self.in_features), (self.out_features,))


class _LazyConvNd(_LazyLayer, _ConvNd):
    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        check_rank(type(self).__name__, input, self._rank)
        self.in_channels = input.shape[-self._rank - 1]
        self._materialize(self._weight_shape(), (self.out_channels,))


class _LazyNormBase(_LazyLayer, _NormBase):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        self.num_features = input.shape[self._channel_dim()]
        self._materialize((self.num_features,), (self.num_features,))

    def _channel_dim(self) -> int:
        # Only an instance norm takes an input without the batch.
        return 1 if isinstance(self, _BatchNorm) else -self._ranks[0]


class LazyConv1d(_LazyConvNd, Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input.

    It takes that layer's other arguments, starting with `out_channels`.
    """

    cls_to_become = Conv1d


class LazyConv2d(_LazyConvNd, Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input.

    It takes that layer's other arguments, starting with `out_channels`.
    """

    cls_to_become = Conv2d


class LazyConv3d(_LazyConvNd, Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input.

    It takes that layer's other arguments, starting with `out_channels`.
    """

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvNd, ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input.

    It takes that layer's other arguments, starting with `out_channels`.
    """

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvNd, ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input.

    It takes that layer's other arguments, starting with `out_channels`.
    """

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvNd, ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input.

    It takes that layer's other arguments, starting with `out_channels`.
    """

    cls_to_become = ConvTranspose3d


class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input.

    It takes that layer's other arguments.
    """

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input.

    It takes that layer's other arguments.
    """

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input.

    It takes that layer's other arguments.
    """

    cls_to_become = BatchNorm3d


class LazyInstanceNorm1d(_LazyNormBase, InstanceNorm1d):
    """An `InstanceNorm1d` that takes `num_features` from its first input.

    It takes that layer's other arguments, but `affine` and `track_running_stats` are on by default.
    """

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyNormBase, InstanceNorm2d):
    """An `InstanceNorm2d` that takes `num_features` from its first input.

    It takes that layer's other arguments, but `affine` and `track_running_stats` are on by default.
    """

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyNormBase, InstanceNorm3d):
    """An `InstanceNorm3d` that takes `num_features` from its first input.

    It takes that layer's other arguments, but `affine` and `track_running_stats` are on by default.
    """

    cls_to_become = InstanceNorm3d
