import numpy as np
import pytest
import torch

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
