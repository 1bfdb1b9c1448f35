"""The formats of PyTorch's `save`, read and written without PyTorch."""
