"""What CUDA matrix products are allowed to do."""

from ctorch.dispatch import preferences as _preferences

__all__ = ["matmul"]


class _Matmul:
    __slots__ = ()

    @property
    def allow_tf32(self) -> bool:
        """Whether float32 operands may be rounded to 10 bits of mantissa."""
        return _preferences.current.float32_matmul_precision != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _preferences.update(float32_matmul_precision="high" if allowed else "highest")


matmul = _Matmul()
"""Set `matmul.allow_tf32` to let float32 operands be rounded to 10 bits of mantissa."""
