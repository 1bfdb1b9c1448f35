"""How each op is written in ONNX. An op that is not here is decomposed."""

from ctorch.onnx._lowerings import (  # noqa: F401
    layers,
    movement,
    pointwise,
    recurrences,
    reductions,
    restriding,
    writes,
)
from ctorch.onnx._lowerings.table import LOWERINGS

__all__ = ["LOWERINGS"]
