"""CUDA source for a few kinds of loop, around bodies that the kernels supply."""
