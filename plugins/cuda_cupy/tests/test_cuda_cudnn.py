"""The real cuDNN builds the plugin's graphs, for a described H100 and with no device."""

import inspect
import json
import re
from types import SimpleNamespace

import pytest

import ctorch
from ctorch import bfloat16, float16, float32, float64, int64

pytestmark = pytest.mark.cudnn
cudnn = pytest.importorskip("cudnn", reason="needs the plugin's extra cudnn13")

H100 = {
    **{"deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0},
    **{"supportCoopLaunch": 1, "deviceName": "NVIDIA H100 80GB HBM3", "multiProcessorCount": 132},
    **{"warpSize": 32, "maxGridSize": [2**31 - 1, 65535, 65535], "maxBlockSize": [1024, 1024, 64]},
    **{"regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32},
    **{"maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxSharedMemoryPerBlock": 49152},
    **{"maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024},
    **{"totalGlobalMem": 85029158912, "l2CacheSize": 52428800},
    **{"smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "memoryBusWidth": 5120},
    **{"smCountOrigin": 0, "oversizedSharedMemoryPerBlock": 0},
}


@pytest.fixture
def dense(monkeypatch):
    """Makes layouts for the planners, which then need no device."""
    from cupy.cuda import runtime

    from ctorch_cuda_cupy import kernels  # noqa: F401 (it imports the cuDNN modules)
    from ctorch_cuda_cupy.cudnn import graphs
    from ctorch_cuda_cupy.runtime import arrays

    assert graphs.frontend() is cudnn
    device = {"device_property": cudnn.create_device_properties(json.dumps(H100)), "sm_version": 90}
    monkeypatch.setattr(graphs, "target", lambda: device)
    monkeypatch.setattr(runtime, "getDevice", lambda: 0)
    return arrays.dense


@pytest.mark.parametrize(
    ("dtype", "order", "switches"),
    [
        (float32, None, {"allow_tf32": False}),
        (float32, (0, 2, 3, 1), {}),
        (float16, None, {"deterministic": True}),
        (bfloat16, (0, 2, 3, 1), {}),
        (float64, None, {}),
    ],
)
@pytest.mark.parametrize(
    ("channels", "size", "groups"), [(16, 3, 1), (1, 3, 1), (16, 1, 1), (32, 3, 32)]
)
def test_convolutions_have_plans(dense, dtype, order, switches, channels, size, groups):
    from ctorch_cuda_cupy.cudnn import convolution
    from ctorch_cuda_cupy.runtime.planning import declined

    shapes = (8, channels, 16, 16), (32, channels // groups, size, size), (8, 32, 8, 8)
    input, weight, grad = (dense(shape, dtype, order) for shape in shapes)
    settings = (2, 2), (size // 2, size // 2), (1, 1), groups
    with ctorch.backends.cudnn.flags(True, **switches):
        routines = [
            convolution.plan_forward(input, weight, None, *settings),
            convolution.plan_backward_input(grad, weight, input.shape, *settings),
            convolution.plan_backward_weight(grad, input, weight.shape, *settings),
        ]
    assert declined not in routines


@pytest.mark.parametrize("mask", [None, (2, 1, 1, 128), (1, 4, 128, 128)], ids=str)
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("is_training", [False, True])
def test_attention_graphs_are_valid(dense, monkeypatch, is_training, is_causal, mask):
    """Their plans are compiled by the driver, so this stops just before those."""
    from ctorch_cuda_cupy.cudnn import attention

    valid = []
    monkeypatch.setattr(attention, "elementwise", lambda *_, **__: None)  # it would load a kernel

    def stop(graph, modes):
        valid.append(graph)
        raise cudnn.cudnnGraphNotSupportedError

    monkeypatch.setattr(cudnn.pygraph, "create_execution_plans", stop)
    heads, logsumexp = dense((2, 4, 128, 64), bfloat16, (0, 2, 1, 3)), dense((2, 4, 128), float32)
    mask = mask and dense(mask, bfloat16)
    dropout = (dense((2,), int64), 0.1) if is_training else (None, 0.0)
    settings, is_learned = (*dropout, is_causal, 0.125), is_training and mask is not None
    attention.plan_forward(heads, heads, heads, mask, *settings)
    attention.plan_backward(*[heads] * 4, mask, heads, logsumexp, *settings, is_learned)
    assert len(valid) == 2


def test_the_real_cublas_has_every_function_that_the_plugin_calls():
    from ctorch_cuda_cupy.runtime import cublas

    names = set(re.findall(r"library\(\)\.(\w+)", inspect.getsource(cublas)))
    assert len(names) == 6 and all(hasattr(cublas.library(), name) for name in names)


def test_the_real_cublaslt_takes_the_descriptors(monkeypatch):
    from ctorch_cuda_cupy.runtime import cublas, cublaslt

    monkeypatch.setattr(cublaslt.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cublas, "session_of", lambda device: SimpleNamespace(workspace=None))
    monkeypatch.setattr(cublaslt, "_handle", lambda device: None)
    left, right, out = (cublas.Matrix(bfloat16, *each, 0) for each in [(0, 16), (1, 16), (0, 24)])
    # Each descriptor's call raises if it fails. Only the search for an algorithm needs a handle.
    assert not cublaslt.BiasedGemm((6, 16, 24), left, right, out).choose()
