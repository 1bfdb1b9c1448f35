"""The loops over strided arrays that the other kernels are built from."""
