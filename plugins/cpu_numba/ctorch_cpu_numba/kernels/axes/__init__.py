"""Kernels that work along an axis: indexing, scans, sorting and resampling."""
