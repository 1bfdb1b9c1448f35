"""Checking tensors, and checking devices."""

from ctorch.testing._cases import device_tests
from ctorch.testing._comparison import assert_close
from ctorch.testing._conformance import OpReport, Report, check_device
from ctorch.testing._sample import Input, Sample

__all__ = ["Input", "OpReport", "Report", "Sample", "assert_close", "check_device", "device_tests"]
