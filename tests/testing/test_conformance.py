from dataclasses import replace

import numpy as np
import pytest
from support import TOY, registered, toy_plugin

import ctorch
from ctorch.dispatch import OPS, Kernel, registry
from ctorch.testing import Input, Sample, check_device

SAMPLES = [
    Sample("sigmoid", lambda T, x: T.sigmoid(x[1:]), [(3, 4)]),
    Sample(
        "out of range",
        lambda T, x, i: x[i],
        [(3,), Input(dtype=ctorch.int64, values=[5])],
        raises=IndexError,
    ),
]


def report_with(op, function):
    """The report on the example device, with its kernel for `op` replaced or taken away."""
    kernels = [each for each in toy_plugin().kernels if each.op != op]
    kernels += [Kernel(op, TOY["on_toy"](function))] if function else []
    with registered(toy_plugin(kernels=kernels)):
        return check_device("toy", dtypes=[ctorch.float32], samples=SAMPLES)


def test_the_host_passes_and_the_samples_reach_every_op(monkeypatch):
    # Optimizers call `must_skip` only on a backend that defers errors.
    monkeypatch.setattr(registry.backend_for("cpu"), "defers_errors", True)
    report = check_device("cpu")
    assert report.passed, str(report)
    assert [name for name, op in report.ops.items() if not op.calls] == []
    assert report.ops["matmul"].plugins == ["cpu_numba", "cpu_numpy"]


def test_every_decomposition_agrees_with_the_kernels(toy):
    report = check_device(toy)
    assert report.passed, str(report)
    primitives = sorted(name for name, op in OPS.items() if not op.decomposition)
    assert sorted(report.named("native") + report.named("absent")) == primitives


@pytest.mark.parametrize(
    ("op", "function", "fault"),
    [
        ("exp", lambda x: np.exp(x) * np.float32(1.001), "where the reference has"),
        ("exp", lambda x: np.exp(x).astype(np.float64), "the shape rule says"),
        ("exp", lambda x: np.exp(x, out=x), "left an operand"),
        ("exp", lambda x: np.stack([np.exp(x)] * 2, -1)[..., 0], "returned strides"),
        ("exp", lambda x: 1 / 0, "raised ZeroDivisionError"),
        ("slice", lambda x, dim, *part: x[slice(*part)].copy(), "must alias its input"),
        ("index", lambda x, indices: x.take(indices[0], mode="wrap"), "should raise IndexError"),
    ],
)
def test_a_wrong_kernel_is_caught_and_alone_blamed(op, function, fault):
    report = report_with(op, function)
    assert (report.passed, report.named("failing")) == (False, [op])
    assert fault in str(report)


def test_a_kernel_that_runs_only_outside_a_graph_is_checked():
    sample = Sample("lerp", lambda T, x, y: x.lerp(y, 0.25), [(3,), (3,)])
    wrong = Kernel("lerp", TOY["on_toy"](lambda input, end, weight: input + end))
    with registered(toy_plugin(kernels=[*toy_plugin().kernels, wrong])):
        report = check_device("toy", dtypes=[ctorch.float32], samples=[sample])
    assert report.named("failing") == ["lerp"]


def test_a_missing_primitive_is_reported():
    report = report_with("exp", None)
    assert (report.passed, report.named("missing"), report.named("failing")) == (False, ["exp"], [])
    assert report.ops["sigmoid"].status == "decomposed"


def test_a_backend_that_shares_host_memory_is_caught():
    backend = TOY["ToyBackend"]()
    backend.from_host = lambda array, device: TOY["ToyArray"](array)
    with registered(replace(toy_plugin(), backend=backend)):
        report = check_device("toy", dtypes=[ctorch.float32], samples=[])
    assert not report.passed
    assert "contiguous copy" in str(report)
