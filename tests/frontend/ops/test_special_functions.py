"""The gamma and normal families over their whole range, against SciPy in double precision."""

import numpy as np
import pytest
from scipy import special

import ctorch

RANDOM = np.random.default_rng(0)
POSITIVE = 10 ** RANDOM.uniform(-6, 6, 400)
SIGNED = np.concatenate([POSITIVE, RANDOM.uniform(-30, 30, 400), -POSITIVE[:50] / 1e7])
SHAPES = 10 ** RANDOM.uniform(-2, 3, 400)
NEAR_THE_MODE = np.abs(SHAPES + 2 * np.sqrt(SHAPES) * RANDOM.normal(size=400))

# The arguments, and the relative and absolute errors allowed, in units of the dtype's epsilon.
# The functions with an absolute one have zeros, or subtract a tail from 1.
CASES = {
    "gammaln": ((SIGNED,), 8, 16),
    "digamma": ((np.concatenate([POSITIVE, [-0.3, -4.25, -17.875]]),), 8, 16),
    "erfcx": ((np.concatenate([POSITIVE, RANDOM.uniform(-4, 30, 400)]),), 16, 0),
    "log_ndtr": ((np.concatenate([-POSITIVE, RANDOM.uniform(-4, 4, 400)]),), 32, 0),
    "ndtri": ((np.concatenate([10 ** RANDOM.uniform(-37, 0, 400), RANDOM.random(400)]),), 16, 0),
    "zeta": ((RANDOM.uniform(1.01, 15, 400), POSITIVE**0.3), 16, 0),
    "gammainc": ((SHAPES, NEAR_THE_MODE), 512, 512),
    "gammaincc": ((SHAPES, NEAR_THE_MODE), 512, 512),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_a_function_is_accurate(name, dtype):
    arguments, relative, absolute = CASES[name]
    arrays, eps = [each.astype(dtype) for each in arguments], np.finfo(dtype).eps
    found = getattr(ctorch.special, name)(*map(ctorch.tensor, arrays))
    wanted = getattr(special, name)(*(each.astype(np.float64) for each in arrays))
    np.testing.assert_allclose(found, wanted, rtol=relative * eps, atol=absolute * eps)


@pytest.mark.parametrize("order", [1, 2, 5])
def test_polygamma_is_accurate(order):
    values = np.concatenate([POSITIVE, [-0.3, -4.25, -17.9]])
    found = ctorch.polygamma(order, ctorch.tensor(values))
    np.testing.assert_allclose(found, special.polygamma(order, values), rtol=1e-13)
