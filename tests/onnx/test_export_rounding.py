"""Roundings to the half types survive in runtimes that keep those types in float32."""

import numpy as np
import pytest
from export_support import BOTH

import ctorch


@pytest.mark.parametrize("dtype", [ctorch.bfloat16, ctorch.float16], ids=str)
def test_a_round_trip_rounds_exactly_as_eager_does(dtype, tmp_path):
    def model(x):
        return x.to(dtype).float()

    # Every sign, exponent and leading bits, followed by the ties of both types and near misses.
    endings = np.uint32([0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000])
    values = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | endings).view(np.float32)
    x, path = ctorch.from_numpy(values), tmp_path / "m.onnx"
    ctorch.onnx.export(model, x, path)
    for run in BOTH:
        np.testing.assert_allclose(run(path, [x])[0], model(x).numpy(), rtol=0, atol=2.0**-106)
