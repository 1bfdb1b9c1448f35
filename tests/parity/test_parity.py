"""Each edge case gives what it gives under PyTorch: values, dtypes, errors and warnings."""

import importlib
import warnings

import numpy as np
import pytest
import torch
from parity_support import CASES

import ctorch

for topic in ("views", "numbers", "lifetimes"):
    importlib.import_module(f"parity_{topic}")  # which adds its cases

# (relative, absolute). Other dtypes must be equal.
TOLERANCE = {
    "float64": (1e-9, 1e-11),
    "float32": (2e-5, 1e-5),
    "float16": (2e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
}


def assert_same_values(ours, theirs, dtype, tolerance=None):
    rtol, atol = tolerance or TOLERANCE.get(dtype, (0, 0))
    assert ours.shape == theirs.shape
    if dtype in TOLERANCE:
        np.testing.assert_allclose(ours, theirs, rtol, atol)
    else:
        np.testing.assert_array_equal(ours, theirs)


def assert_same_refusal(ours, theirs):
    """Both list builtin classes, the most specific first."""
    assert theirs[0] in ours
    assert ours[0] == theirs[0] or ours[0] not in ("NotImplementedError", "RecursionError")


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict) and theirs.keys() == {"dtype", "values", "tolerance"}:
        assert ours["dtype"] == theirs["dtype"]
        assert_same_values(ours["values"], theirs["values"], theirs["dtype"], theirs["tolerance"])
    elif isinstance(theirs, dict) and theirs.keys() == {"raised"}:
        assert_same_refusal(ours["raised"], theirs["raised"])
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            assert_same(ours[name], theirs[name])
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray | float):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.dtype == theirs.dtype
        assert_same_values(ours, theirs, theirs.dtype.name)
    else:
        assert ours == theirs


@pytest.fixture
def single_threaded_pytorch():
    """PyTorch's thread pool does not survive the case that forks."""
    before = {framework: framework.get_num_threads() for framework in (torch, ctorch)}
    torch.set_num_threads(1)
    yield
    for framework, count in before.items():
        framework.set_num_threads(count)


@pytest.mark.usefixtures("each_cpu_plugin", "single_threaded_pytorch")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case):
    if hasattr(case, "raises"):
        for framework in (torch, ctorch):
            with pytest.raises(case.raises) as caught:
                case(framework)
            assert caught.type is case.raises
        return
    with warnings.catch_warnings(action="ignore"):
        theirs = case(torch)
    assert_same(case(ctorch), theirs)  # here a warning is an error
