"""The suite's checks of plans, DLPack and streams, each on a device that has the fault."""

import runpy
import threading

import numpy as np
import pytest
from support import ROOT, TOY, needs_system, registered, toy_plugin

import ctorch
from ctorch.dispatch import Kernel, streams
from ctorch.plan import PortableProgram
from ctorch.testing import check_device, device_tests


@pytest.fixture(autouse=True)
def _no_samples(monkeypatch):
    monkeypatch.setattr("ctorch.testing._cases.all_samples", list)
    monkeypatch.setattr("ctorch.testing._cases.PROBES", [])


def report_on(element=ctorch.float32, **changes):
    with registered(toy_plugin(**changes)):
        return check_device("toy", dtypes=[element])


def raising(plan):
    raise RuntimeError("a broken plan compiler")


def forgetting_writes(plan):
    program = PortableProgram(plan)
    run = program.run
    program.run = lambda inputs: run([TOY["ToyArray"](each.memory.copy("K")) for each in inputs])
    return program


def reusing_outputs(plan):
    program, kept = PortableProgram(plan), []
    run = program.run

    def run_into_kept(inputs):
        outputs = run(inputs)
        kept[:] = kept or outputs
        for old, new in zip(kept, outputs, strict=True):
            old.memory[...] = new.memory
        return kept

    program.run = run_into_kept
    return program


@pytest.mark.parametrize("element", [ctorch.float32, ctorch.bfloat16, ctorch.uint8])
def test_a_right_plan_compiler_passes(element):
    report = report_on(element, compile_plan=PortableProgram)
    assert report.passed and report.features["plans"] == "passed", str(report)


@pytest.mark.parametrize(
    ("compiler", "fault"),
    [
        (raising, "a broken plan compiler"),
        (forgetting_writes, "'writes' on dense int8 left input 0 of run 1"),
        (reusing_outputs, "left result 0 of run 1"),
    ],
)
def test_a_wrong_plan_compiler_is_caught(compiler, fault):
    report = report_on(ctorch.int8, compile_plan=compiler)
    assert (report.passed, report.features["plans"], report.named("failing")) == (
        False,
        "failed",
        [],
    )
    assert fault in str(report)


@needs_system("gcc", "cc")
def test_the_guides_c_device_passes_with_its_fused_plans():
    example = runpy.run_path(str(ROOT / "examples/c_device/ctorch_c_device.py"))
    with registered(example["ctorch_plugin"]()):
        report = check_device("c", dtypes=[ctorch.int8])
    assert report.passed and report.features["plans"] == "passed", str(report)


def with_wrong_mul():
    kernels = [each for each in toy_plugin().kernels if each.op != "mul"]
    return [*kernels, Kernel("mul", TOY["on_toy"](np.add))]


def test_plans_are_not_blamed_for_an_op():
    report = report_on(ctorch.int8, compile_plan=PortableProgram, kernels=with_wrong_mul())
    assert (report.named("failing"), report.faults) == (["mul"], [])


class Sharing(TOY["ToyBackend"]):
    dlpack_device_types = (13,)

    def __init__(self, exported=lambda memory: memory):
        self.exported = exported

    def to_dlpack(self, handle, stream, max_version):
        return self.exported(handle.memory).__dlpack__(max_version=max_version)

    def from_dlpack(self, capsule):
        capsule.relabel((1, 0))
        return TOY["ToyArray"](np.from_dlpack(capsule))


@pytest.mark.parametrize(
    ("exported", "fault"),
    [
        (lambda memory: memory, "dlpack: passed"),
        (np.copy, "must share memory"),
        (np.transpose, "with strides (3, 1)"),
        (lambda memory: memory.view(np.int32), "gave int32"),
    ],
)
def test_dlpack(exported, fault):
    report = report_on(backend=Sharing(exported))
    assert fault in str(report) and report.passed == ("passed" in fault)


class Immediate(streams.Stream, streams.Event, streams.Streams):
    """The streams and events of a device whose work is done as soon as it is queued."""

    def __init__(self, state):
        self.state, self.address = state, id(self)

    def make_current(self):
        self.state.current = self

    def current(self, device):
        return getattr(self.state, "current", self)

    def create(self, device, priority):
        return type(self)(self.state)

    def is_done(self):
        return True

    def milliseconds_until(self, later):
        return 0.0

    def mark(self, *arguments, **options):
        return self

    default = wait_for = keep = synchronize = mark


class NeverDone(Immediate):
    def is_done(self):
        return False


@pytest.mark.parametrize(
    ("kind", "state", "fault"),
    [
        (Immediate, threading.local, "streams: passed"),
        (Immediate, type("Shared", (), {}), "only its own thread's stream"),
        (NeverDone, threading.local, "is_done must be true"),
    ],
)
def test_streams(kind, state, fault):
    backend = TOY["ToyBackend"]()
    backend.streams = kind(state())
    report = report_on(backend=backend)
    assert fault in str(report) and report.passed == ("passed" in fault)
    assert backend.streams.current(None) is backend.streams


def test_pytest_cases_pass_fail_and_skip():
    test = device_tests("toy", dtypes=[ctorch.int8], skips={"plans:int8": "not yet"})
    (mark,) = test.pytestmark
    cases = dict(zip(mark.kwargs["ids"], mark.args[1], strict=True))
    with registered(toy_plugin(compile_plan=raising, backend=Sharing(np.copy))):
        test(cases["int8-copies"])
        with pytest.raises(pytest.skip.Exception, match="plans:int8: not yet"):
            test(cases["int8-plans-writes"])
        with pytest.raises(pytest.fail.Exception, match="must share memory"):
            test(cases["int8-dlpack"])
