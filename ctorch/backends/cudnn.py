"""What cuDNN is allowed to do."""

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled"]

enabled = True
allow_tf32 = True  # whether float32 convolutions may round to 10 bits of mantissa
benchmark = False  # whether algorithms may be timed to choose one
deterministic = False  # whether only repeatable algorithms may be chosen
