"""How each op is written in ONNX. An op that is not here is decomposed."""

from ctorch.onnx._lowerings import (  # noqa: F401
    indexing,
    layers,
    movement,
    near_zero,
    pointwise,
    recurrences,
    reductions,
    resizing,
    restriding,
    sampling,
    writes,
)
from ctorch.onnx._lowerings.table import LOWERINGS

__all__ = ["LOWERINGS"]
