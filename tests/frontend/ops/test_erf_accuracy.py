"""The reference's erf judges the tuned kernel, so both are held close to 100-bit values."""

import mpmath
import numpy as np
import pytest

import ctorch


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_three_roundings(each_cpu_plugin, dtype):
    values = np.concatenate([np.linspace(-6, 6, 1200), 2 ** np.linspace(-20, 0, 900)]).astype(dtype)
    with mpmath.workprec(100):
        exact = [float(mpmath.erf(each)) for each in values.tolist()]
    found = ctorch.from_numpy(values).erf().numpy()
    np.testing.assert_allclose(found.astype(np.float64), exact, rtol=3 * np.finfo(dtype).eps)
