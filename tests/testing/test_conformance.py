from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, TOY, python, registered, toy_plugin

import ctorch
from ctorch._cli import main
from ctorch.dispatch import OPS, Kernel, LinAlgError, registry
from ctorch.testing import Input, Sample, check_device
from ctorch.testing._probes import PROBES
from ctorch.testing._samples import all_samples

SAMPLES = [
    Sample("sigmoid", lambda T, x: T.sigmoid(x[1:]), [(3, 4)]),
    Sample(
        "out of range",
        lambda T, x, i: x[i],
        [(3,), Input(dtype=ctorch.int64, values=[5])],
        raises=IndexError,
    ),
]


def report_with(op, function, samples=SAMPLES, **options):
    """The report on the example device, with its kernel for `op` replaced or taken away."""
    kernels = [each for each in toy_plugin().kernels if each.op != op]
    kernels += [Kernel(op, TOY["on_toy"](function))] if function else []
    with registered(toy_plugin(kernels=kernels)):
        return check_device("toy", dtypes=[ctorch.float32], samples=samples, **options)


def test_the_host_passes_and_the_samples_reach_every_op(monkeypatch):
    # Optimizers call `must_skip` only on a backend that defers errors.
    monkeypatch.setattr(registry.backend_for("cpu"), "defers_errors", True)
    report = check_device("cpu", skips={"plans": "tests/plan compiles more than these"})
    assert report.passed, str(report)
    assert [name for name, op in report.ops.items() if not op.calls] == []
    assert report.features["dlpack"] == "passed"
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


def first_block_only(x):
    result = np.cos(x)
    result.flat[1024:] = 0
    return result


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("cos", first_block_only),
        (
            "sum",
            lambda x, dims, keep: x[..., : 256 if 1 in dims else None].sum(dims, keepdims=keep),
        ),
        ("log1p", lambda x: np.log(1 + x)),
        ("atan2", lambda y, x: np.arctan2(y + 0.0, x)),  # which loses the sign of a zero
    ],
)
def test_a_fault_at_large_sizes_or_edge_values_is_caught(op, function):
    report = report_with(op, function, [each for each in PROBES if op in each.name])
    assert report.named("failing") == [op]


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


def test_an_error_that_a_decomposition_magnifies_is_blamed_on_its_kernel():
    def exp(x):  # within the tolerance, until softplus takes the logarithm of it
        return np.exp(x) + np.float32(5e-6)

    sample = Sample(
        "softplus", lambda T, x: T.nn.functional.softplus(x, 1e-3), [Input(values=-3e4)]
    )
    report = report_with("exp", exp, [sample])
    assert report.named("failing") == ["exp"]
    assert "exp is inexact, so that softplus" in str(report)


def test_a_tanh_that_stops_short_of_one_fails_no_other_op():
    def tanh(x):
        return np.tanh(x).clip(np.float32(-1 + 2**-24), np.float32(1 - 2**-24))

    samples = [each for each in all_samples() if "tanh" in each.name]
    assert {*report_with("tanh", tanh, samples).named("failing")} <= {"tanh"}


def test_a_singular_matrix_must_raise_the_contracts_error():
    assert LinAlgError is ctorch.linalg.LinAlgError
    samples = [each for each in all_samples() if each.raises and "linalg.inv" in each.name]
    report = report_with("inverse", np.linalg.inv, samples)
    assert report.named("failing") == ["inverse"]
    assert "should raise ctorch.dispatch.LinAlgError" in str(report)


def test_optional_ops_are_reported_apart():
    report = report_with("svd", None, [Sample("svd", lambda T, x: T.linalg.svd(x), [(2, 2)])])
    lines = dict(line.split(": ", 1) for line in str(report).splitlines())
    having = [title.split(" (")[0] for title, ops in lines.items() if "svd" in ops.split(", ")]
    assert report.passed and having == ["optional, absent"]
    assert report.skipped == {"svd": "the optional op svd is absent"}


def test_a_skipped_kernel_never_runs():
    report = report_with("exp", lambda x: pytest.exit("it ran"), skips={"e?p:float*": "it hangs"})
    assert report.passed and report.skipped == {"sigmoid": "e?p:float*: it hangs"}
    assert not report_with("exp", np.sin, skips={"exp:float16": "another dtype"}).passed
    for pattern in ("epx", "exp:float"):
        with pytest.raises(ValueError, match="matches nothing"):
            report_with("exp", np.exp, skips={pattern: "a slip"})


def test_a_dtype_that_the_device_lacks_is_no_pass(toy):
    with pytest.raises(ValueError, match="holds none of these dtypes"):
        check_device(toy, dtypes=[ctorch.complex64])


def test_without_the_reference_the_suite_stops_at_once():
    script = """if True:
        import ctorch, ctorch_toy_device
        ctorch.dispatch.registry.register(ctorch_toy_device.ctorch_plugin())
        ctorch.testing.check_device("toy")
    """
    options = {"path": [ROOT / "examples/toy_device"], "check": False}
    done = python("-c", script, **options, CTORCH_DISABLE_PLUGINS="cpu_numpy,cpu_numba")
    assert "DeviceUnavailableError: device 'cpu' is unavailable" in done.stderr


def test_the_command_shows_progress_apart_from_the_report(toy, capsys):
    assert main(["test", "toy", "--dtype=bool"]) == 0
    report, progress = capsys.readouterr()
    assert progress == f"bool, {progress.count('.')} cases {'.' * progress.count('.')}\n"
    assert "copies: passed, dlpack: not tested, streams: not tested, plans: not tested" in report
