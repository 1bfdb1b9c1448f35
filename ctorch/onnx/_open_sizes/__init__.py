"""Leaving sizes open, although a plan has only fixed shapes.

The model is lowered at many sizes (`probing`), among them those that flip a test in its code
(`watching`, `operands`, `solving`). The graphs must be the same but for whole-number
constants (`matching`). Each of those is explained by the sizes of earlier tensors (`formulas`),
and then computed in the graph (`rewriting`).
"""

from ctorch.onnx._open_sizes.probing import Axis
from ctorch.onnx._open_sizes.rewriting import Bounds, add_guards, generalise
from ctorch.onnx._open_sizes.solving import Sizes

__all__ = ["Axis", "Bounds", "Sizes", "add_guards", "generalise"]
