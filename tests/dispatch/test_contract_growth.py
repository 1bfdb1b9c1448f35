"""Plugins that were written for an earlier release, or that offer only what is required."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from support import registered

import ctorch
from ctorch import dispatch
from ctorch.dispatch import OPS, Backend, Kernel, Plugin, dtypes, registry
from ctorch.dispatch.op import REQUIRED
from ctorch.frontend.calling.calls import check
from ctorch.testing import check_device
from ctorch.testing._samples import systems

# The example device of release 0.1. It must stay as it is.
FIRST = runpy.run_path(str(Path(__file__).parent / "fixtures" / "toy_device_0_1.py"))


class Addressless(FIRST["ToyBackend"]):
    address = Backend.address


def minimal():
    plugin = FIRST["ctorch_plugin"]()
    kernels = [each for each in plugin.kernels if each.op in REQUIRED]
    return replace(plugin, backend=Addressless(), kernels=kernels)


def test_the_first_releases_example_passes_the_suite():
    with registered(FIRST["ctorch_plugin"]()):
        report = check_device("toy", dtypes=[ctorch.float32])
    assert report.passed, str(report)


def test_optional_ops_raise_by_name_and_do_not_fail_the_suite():
    with registered(minimal()):
        report = check_device("toy", dtypes=[ctorch.float64], samples=systems.SAMPLES)
        assert report.passed and {"inverse", "svd"} <= {*report.named("absent")}, str(report)
        with pytest.raises(NotImplementedError, match="svd: no kernel"):
            ctorch.linalg.svd(ctorch.eye(2, device="toy"))


def test_a_device_without_addresses_trains_compiles_and_saves(tmp_path):
    with registered(minimal()):
        x = ctorch.ones(3, device="toy")
        with pytest.raises(NotImplementedError, match=r"data_ptr.*no addresses"):
            x.data_ptr()
        windows = x.unfold(0, 2, 1)
        ctorch.compile(lambda a, b: a.add_(b))(x, ctorch.ones(3, device="toy"))
        assert windows.tolist() == [[2, 2], [2, 2]]
        ctorch.save({"a": x, "b": x * 2}, tmp_path / "saved")
        assert ctorch.load(tmp_path / "saved")["b"].tolist() == [4, 4, 4]


def test_earlier_contract_versions_are_accepted(monkeypatch):
    monkeypatch.setattr(registry, "API_VERSION", 7)
    with registered(FIRST["ctorch_plugin"]()):
        assert ctorch.ones(2, device="toy").sum().item() == 2


def test_the_dtype_tuples_are_frozen():
    def names(claim):
        return " ".join(each.name for each in claim)

    assert names(dispatch.HALF_DTYPES) == "float16 bfloat16"
    assert names(dispatch.FLOAT_DTYPES) == "float16 bfloat16 float32 float64"
    assert names(dispatch.INTEGER_DTYPES) == "uint8 int8 int16 int32 int64"
    assert dispatch.NUMERIC_DTYPES == dispatch.INTEGER_DTYPES + dispatch.FLOAT_DTYPES
    assert (ctorch.bool, *dispatch.NUMERIC_DTYPES) == dispatch.ALL_DTYPES
    assert names(dispatch.COMPLEX_DTYPES) == "complex64 complex128"


def test_a_conversion_to_a_newer_dtype_never_reaches_an_older_kernel(monkeypatch):
    uint16 = dtypes.dtype("uint16", dtypes.INTEGRAL, 2, is_signed=False)
    wider = (*dispatch.ALL_DTYPES, uint16)
    monkeypatch.setattr(registry.backend_for("cpu"), "dtypes", wider)
    for name in ("cast", "copy_"):
        monkeypatch.setattr(OPS[name], "dtypes", wider)
    cast = Kernel("cast", lambda input, dtype: (input + 1).astype(dtype.numpy), [uint16])
    with registered(Plugin(name="new", api_version=1, device_type="cpu", kernels=[cast])):
        new = ctorch.zeros(2).to(uint16)
        assert new.tolist() == [1, 1]
        assert check(OPS["copy_"], (ctorch.zeros(2), new))[0].dtype is uint16
