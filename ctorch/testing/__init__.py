"""Checking tensors, and checking devices."""

from ctorch.testing._conformance import OpReport, Report, check_device
from ctorch.testing.sample import Input, Sample

__all__ = ["Input", "OpReport", "Report", "Sample", "check_device"]
