"""Signal processing."""

from ctorch.signal import windows

__all__ = ["windows"]
