"""Every sample call, exported and matched in ONNX Runtime, and in float32 also in OpenVINO."""

import re
import warnings

import numpy as np
import pytest
from export_support import BOTH, assert_matches, in_onnx_runtime

import ctorch
from ctorch.dispatch import ALL_DTYPES, OPS
from ctorch.dispatch.dtypes import dtype_named
from ctorch.onnx import ExportError
from ctorch.onnx._lowerings import LOWERINGS
from ctorch.testing._samples import all_samples

UNLOWERED = {"eig", "frexp", "gcd", "geqrf", "inverse", "matrix_exp", "nextafter", "svd"}
INEXPRESSIBLE = {*UNLOWERED, "random_bits"}
ON_COMPLEX = {"complex", "real", "imag", "fft", "rfft", "irfft"}
# ONNX does not say what these give for NaN, or for no elements.
UNDEFINED = re.compile(r"(a?|arg)(max|min)\(.*nan|mean\(<0x")
TOLERANCES = {ctorch.float32: 1e-4, ctorch.float16: 2e-2, ctorch.int64: 1e-4}
TOLERANCES |= dict.fromkeys([ctorch.uint8, ctorch.bool], 1e-4)

CASES = [
    (sample, dtype)
    for sample in all_samples()
    for dtype in TOLERANCES
    if dtype in sample.dtypes
    and not (sample.raises or sample.reads_values or UNDEFINED.match(sample.name))
]


@pytest.mark.parametrize(("sample", "dtype"), CASES, ids=[f"{x.name}-{y.name}" for x, y in CASES])
def test_the_sample_matches_eager(sample, dtype, tmp_path):
    def function(*tensors):
        results = sample.run(ctorch, tensors)
        return [x.float() if x.dtype is ctorch.bfloat16 else x for x in results]  # for NumPy's sake

    path, inputs = tmp_path / "m.onnx", tuple(sample.tensors(ctorch, dtype))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "export: the model writes to")  # as in-place ops do
            ctorch.onnx.export(function, inputs, path)
    except ExportError as error:
        op, name = re.search(r"cannot express op (\w+),? \w+ (\w+)", str(error)).groups()
        assert op in INEXPRESSIBLE or dtype_named(name) not in ALL_DTYPES
        assert not path.exists()
        return
    if sample.random:
        found, expected = in_onnx_runtime(path, inputs), map(np.asarray, function(*inputs))
        assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]
    else:
        has_nan = re.search("nan|GradScaler", sample.name)  # which OpenVINO does not pass on
        runtimes = BOTH if dtype is ctorch.float32 and not has_nan else [in_onnx_runtime]
        assert_matches(path, function, inputs, runtimes, TOLERANCES[dtype], TOLERANCES[dtype])


def test_every_other_primitive_has_a_lowering():
    primitives = {name for name, op in OPS.items() if op.decomposition is None} - ON_COMPLEX
    assert primitives - LOWERINGS.keys() == {*UNLOWERED, "copy_"}  # plans have no copy_
