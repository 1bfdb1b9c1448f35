"""Convolution and fused attention by cuDNN, where it is installed and accepts the call."""
