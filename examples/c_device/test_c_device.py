"""ctorch's conformance suite, for pytest. `pytest -k float32` is a quick run."""

from ctorch.testing import device_tests

# What the device cannot do yet, with the reason: {"tanh": "...", "argsort:int8": "..."}.
SKIPS: dict[str, str] = {}

test_conformance = device_tests("c", skips=SKIPS)
