"""The OpenCL device on whichever driver is installed, which in CI is PoCL."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from support import ROOT, needs_system, python, registered

import ctorch
from ctorch import nn
from ctorch.dispatch import registry
from ctorch.nn import functional as F
from ctorch.testing import assert_close, check_device
from ctorch.testing._samples import all_samples

ctorch_opencl = pytest.importorskip("ctorch_opencl")
pytestmark = needs_system("pocl-opencl-icd", Path("/etc/OpenCL/vendors"))


# PoCL takes a fifth of a second for each kernel, and `ctorch test opencl` has thousands.
@pytest.mark.parametrize(
    ("dtype", "step"),
    [(ctorch.float32, 13), (ctorch.float16, 97), (ctorch.float64, 89), (ctorch.int8, 29)],
    ids=str,
)
def test_part_of_the_conformance_suite(dtype, step):
    report = check_device("opencl", dtypes=[dtype], samples=all_samples()[::step])
    assert report.passed, report


def digits_cnn():
    layers = nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 14 * 14, 10))
    return model, ctorch.rand(16, 1, 28, 28), ctorch.randint(10, (16,))


def byte_transformer():
    model = runpy.run_path(str(ROOT / "examples/byte_transformer.py"))["ByteTransformer"]()
    text = ctorch.randint(256, (2, 17))
    return model, text[:, :-1], text[:, 1:].flatten()


def losses(make, device, compiles):
    ctorch.manual_seed(0)
    model, inputs, labels = (each.to(device) for each in make())
    optimizer = ctorch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs).flatten(0, -2), labels)
        loss.backward()
        optimizer.step()
        return loss

    ctorch.manual_seed(1)  # for dropout: only the CPU's generator has drawn the weights
    run = ctorch.compile(step) if compiles else step
    found = [run().item() for _ in range(6)]
    assert not compiles or "opencl, generated" in ctorch.describe(run)
    return found


@pytest.mark.parametrize("make", [digits_cnn, byte_transformer])
def test_it_trains_to_the_losses_of_the_cpu(make):
    with registry.without("cpu_numba"):
        expected = losses(make, "cpu", compiles=False)
    for compiles in (False, True):
        assert losses(make, "opencl", compiles) == pytest.approx(expected, rel=1e-4)


def test_atomics_lose_no_addition():
    totals, index = ctorch.zeros(3, device="opencl"), ctorch.arange(300_000, device="opencl") % 3
    totals.index_put_([index], ctorch.ones((), device="opencl"), accumulate=True)
    assert totals.tolist() == [100_000] * 3


def test_the_dialect_of_a_small_gpu(monkeypatch):
    hardware = ctorch_opencl.chosen_hardware()
    loops = {"run_length": 1, "tile": (4, 4), "float_vector": "float4", "vector_length": 4}
    dialect = replace(ctorch_opencl.dialect_of(hardware), int64=None, has_float64=False, **loops)
    monkeypatch.setattr(ctorch_opencl, "dialect_of", lambda _: dialect)
    backend = ctorch_opencl.OpenCLBackend(hardware)
    backend._group_size = 64

    def results(a, b):
        return [a @ b, b.sum(1), b[a.argsort()[0, :3]]]

    operands = ctorch.randn(5, 70), ctorch.randn(70, 300)
    with registered(replace(backend.plugin(api_version=1), name="small", device_type="small")):
        found = results(*[each.to("small") for each in operands])
        assert_close(found, results(*operands), check_device=False, rtol=1e-5, atol=1e-4)


def test_a_buffer_beyond_the_drivers_limit_is_out_of_memory():
    with pytest.raises(ctorch.OutOfMemoryError, match="largest buffer"):
        ctorch.empty(2**50, device="opencl")


def test_a_driver_for_the_cpu_is_no_accelerator():
    if not ctorch_opencl.chosen_hardware().type & ctorch_opencl.cl.device_type.CPU:
        pytest.skip("the OpenCL device is not a CPU")
    assert ctorch.accelerator.current_accelerator() != ctorch.device("opencl")


@pytest.mark.parametrize(
    ("variable", "advice"),
    [("OCL_ICD_VENDORS", "pocl-opencl-icd"), ("CTORCH_OPENCL_DEVICE", "is part of none of '")],
)
def test_without_a_device_it_says_what_to_do(variable, advice, tmp_path):
    script = "import ctorch; ctorch.ones(1, device='opencl')"
    done = python("-c", script, check=False, **{variable: str(tmp_path)})
    assert advice in done.stderr.splitlines()[-1]
