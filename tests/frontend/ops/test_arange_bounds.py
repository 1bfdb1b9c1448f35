"""Integer ranges with fractional bounds."""

import pytest
import torch

import ctorch


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("bounds", [(0, 2.5), (0, 5, 1.5), (-1.5, 2.5)])
def test_arange_truncates_fractional_bounds(dtype, bounds):
    ours, theirs = (T.arange(*bounds, dtype=getattr(T, dtype)).tolist() for T in (ctorch, torch))
    assert ours == theirs
