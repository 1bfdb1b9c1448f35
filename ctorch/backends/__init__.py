"""PyTorch's switches for vendor libraries. CPU kernels are always repeatable and full precision."""

from ctorch.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
