"""Leaving sizes open, although a plan has only fixed shapes.

The model is lowered at many sizes (`probing`). The graphs must be the same but for whole-number
constants (`matching`). Each of those is explained by the sizes of earlier tensors (`formulas`),
and then computed in the graph (`rewriting`).
"""

from ctorch.onnx._open_sizes.probing import Axis, Sizes
from ctorch.onnx._open_sizes.rewriting import Bounds, add_guards, generalise

__all__ = ["Axis", "Bounds", "Sizes", "add_guards", "generalise"]
