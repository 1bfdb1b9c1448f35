"""What CUDA matrix products are allowed to do."""

from dataclasses import dataclass

__all__ = ["matmul"]


@dataclass(slots=True)
class _Matmul:
    allow_tf32: bool = False  # whether float32 operands may be rounded to 10 bits of mantissa


matmul = _Matmul()
