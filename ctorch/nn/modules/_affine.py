"""The learned scale and shift that follow a normalisation."""

from __future__ import annotations

from ctorch.dispatch import Shape, dtype
from ctorch.dispatch.devices import DeviceLike
from ctorch.nn import init
from ctorch.nn.modules._members import Shortcut
from ctorch.nn.modules._weights import unset
from ctorch.nn.modules.module import Module


class Affine(Module):
    """A layer with an optional `weight` and `bias`. One that it lacks is None."""

    weight = Shortcut()
    bias = Shortcut()

    def __init__(
        self, shape: Shape, affine: bool, bias: bool, device: DeviceLike | None, dtype: dtype | None
    ) -> None:
        super().__init__()
        self.register_parameter("weight", unset(shape, device, dtype) if affine else None)
        self.register_parameter("bias", unset(shape, device, dtype) if affine and bias else None)

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)
