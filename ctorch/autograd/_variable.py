"""The wrapper that PyTorch needed before version 0.4, and that older programs still call."""

from __future__ import annotations

from ctorch.frontend.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """`data.detach().requires_grad_(requires_grad)`. Every tensor counts as an instance."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Tensor:  # type: ignore[misc]
        if not isinstance(data, Tensor):
            raise TypeError(
                f"Variable: expected a tensor, got {type(data).__name__}; convert it with "
                "ctorch.tensor()"
            )
        return data.detach().requires_grad_(requires_grad)
