"""Sparse tensors: wrappers of indices and values, whose ops are written in ordinary ones."""
