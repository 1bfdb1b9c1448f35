import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(97, 90), (17, 31), (7, 5)])
def test_antialiased_bytes_are_pytorchs_exactly(mode, size):
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 60, 83), np.uint8)
    ours, theirs = (
        T.nn.functional.interpolate(T.tensor(image), size, mode=mode, antialias=True).numpy()
        for T in (ctorch, torch)
    )
    np.testing.assert_array_equal(ours, theirs)


@settings(max_examples=60)
@given(
    st.sampled_from(["bilinear", "bicubic"]),
    st.tuples(st.integers(1, 5), st.integers(1, 30), st.integers(1, 30)),
    st.tuples(st.integers(1, 40), st.integers(1, 40)) | st.sampled_from([1.0, 1.01, 1.7, 2.0]),
    st.booleans(),
)
def test_plain_bytes_are_pytorchs_exactly(mode, shape, target, align_corners):
    image = np.random.default_rng(0).integers(0, 256, (1, *shape), np.uint8)
    options = {"size" if type(target) is tuple else "scale_factor": target, "mode": mode}
    ours, theirs = (
        T.nn.functional.interpolate(T.tensor(image), **options, align_corners=align_corners)
        for T in (ctorch, torch)
    )
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy())
