"""Tensor, ops and autograd. Internal: the public names are re-exported from `ctorch`."""
