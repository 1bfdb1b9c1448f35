"""Kernels that pass over their operands once: pointwise ops, reductions and draws."""
