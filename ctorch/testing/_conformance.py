"""The conformance suite: every op that the samples reach on a device, against the reference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Literal

import numpy as np

import ctorch
from ctorch.dispatch import OPS, Op, device, dtype, preferences, registry
from ctorch.dispatch.contract import MissingDtypeError
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dtypes import KNOWN_DTYPES
from ctorch.frontend.calling.interceptors import intercepting
from ctorch.frontend.core.defaults import HOST
from ctorch.testing._observation import Observation, Observer
from ctorch.testing._sample import Sample, gradients
from ctorch.testing._samples import all_samples

Status = Literal["native", "decomposed", "absent", "failing", "missing"]

_FAULTS_SHOWN = 3


@dataclass
class OpReport:
    """How one op fared. `plugins` serve it, by priority; `calls` were held to the reference.

    With no kernel and no decomposition, an optional op is "absent" and a required one "missing".
    """

    status: Status
    plugins: list[str]
    calls: int = 0
    faults: list[str] = field(default_factory=list)


@dataclass
class Report:
    """The outcome of `check_device`, by op name. Print it for a summary."""

    device: device
    ops: dict[str, OpReport]
    faults: list[str] = field(default_factory=list)  # those of the backend rather than of an op
    skipped: set[str] = field(default_factory=set)  # samples that need a dtype the device lacks

    @property
    def passed(self) -> bool:
        """Whether the backend has no fault, and no op is failing or missing."""
        return not (self.faults or self.named("failing") or self.named("missing"))

    def named(self, status: Status) -> list[str]:
        """The ops that have `status`."""
        return [name for name, op in self.ops.items() if op.status == status]

    def __str__(self) -> str:
        lines = []
        for status in ("native", "decomposed", "absent", "missing", "failing"):
            if names := self.named(status):
                lines.append(f"{status} ({len(names)}): {', '.join(names)}")
        for faults in (self.faults, *(op.faults for op in self.ops.values())):
            lines += [f"  {fault}" for fault in faults[:_FAULTS_SHOWN]]
            if len(faults) > _FAULTS_SHOWN:
                lines.append(f"  ... and {len(faults) - _FAULTS_SHOWN} more")
        if unreached := [name for name, op in self.ops.items() if not op.calls]:
            lines.append(f"no sample reached ({len(unreached)}): {', '.join(unreached)}")
        if self.skipped:
            lines.append(f"skipped {len(self.skipped)} samples that need a dtype the device lacks")
        calls = sum(op.calls for op in self.ops.values())
        verdict = "passed" if self.passed else "FAILED"
        return "\n".join([*lines, f"{self.device}: {verdict}, {calls} calls compared"])


def check_device(
    device: DeviceLike,
    *,
    dtypes: Sequence[dtype] = KNOWN_DTYPES,
    samples: Iterable[Sample] | None = None,
) -> Report:
    """Run `samples` (default: all) on a device, forward and backward, dense and strided.

    Each op they reach is run again by the host's reference plugin, and must agree in values,
    errors, shape, dtype and layout. A fault counts against the innermost op that shows it.
    """
    where = ctorch.device(device)
    backend = registry.backend_for(where.type)
    if not backend.holds_values:
        raise ValueError(f"check_device: {where} holds no values to compare")
    dtypes = [each for each in dtypes if each in backend.dtypes]
    report = Report(where, {name: _from_table(OPS[name], where, dtypes) for name in sorted(OPS)})
    samples = all_samples() if samples is None else list(samples)
    overlays = [plugin.name for plugin in registry.plugins_for(HOST.type) if not plugin.backend]
    for element in dtypes:
        report.faults += _round_trip_faults(element, where)
        observer = Observer()
        with _full_precision():
            for sample, strided in product(samples, (False, True)):
                if element in sample.dtypes:
                    _observe(observer, sample, element, strided, report)
        with registry.without(*overlays):
            _judge(observer.observations, report)
    return report


@contextmanager
def _full_precision() -> Iterator[None]:
    """Convolutions may round their operands by default, and the reference never does."""
    before = preferences.current
    preferences.update(convolution_tf32=False, float32_matmul_precision="highest")
    try:
        yield
    finally:
        preferences.current = before


def _from_table(op: Op, where: device, dtypes: Sequence[dtype]) -> OpReport:
    found = [registry.kernels_for(op, where.type, each) for each in dtypes if each in op.dtypes]
    if priorities := {plugin.name: plugin.priority for kernels in found for plugin, _ in kernels}:
        return OpReport("native", sorted(priorities, key=lambda name: -priorities[name]))
    if op.is_optional or (found and op.decomposition is None):
        return OpReport("absent" if op.is_optional else "missing", [])
    return OpReport("decomposed", [])


def _round_trip_faults(element: dtype, where: device) -> Iterator[str]:
    """Every comparison rests on copies to and from the host, so those are checked first."""
    source = np.array([1, 2, 4, 0.5, 16, 32]).reshape(2, 3).astype(element.numpy).T
    expected = source.tolist()
    try:
        tensor = ctorch.tensor(source, device=where)
        source[...] = 0
        if tensor.tolist() != expected or tensor.stride() != (2, 1):
            yield f"from_host must make a contiguous copy of {element.name} that to_host reads back"
    except Exception as error:
        yield f"copying {element.name} from and to the host raised {error!r}"


def _observe(
    observer: Observer, sample: Sample, element: dtype, strided: bool, report: Report
) -> None:
    where = report.device
    observer.start_sample()
    try:
        with intercepting(observer):
            inputs = sample.tensors(ctorch, element, where, requires_grad=True, strided=strided)
            gradients(ctorch, sample.run(ctorch, inputs), inputs, create_graph=False)
            # An op without a gradient rule is decomposed for a graph; only now does its kernel run.
            if any(each.requires_grad for each in inputs):
                sample.run(ctorch, sample.tensors(ctorch, element, where, strided=strided))
    except MissingDtypeError:
        report.skipped.add(sample.name)
    except Exception as error:
        # An op's own error is kept with its observation, and judged there.
        from_an_op = any(each.error is error for each in observer.observations)
        if not (from_an_op or isinstance(error, sample.raises or ())):
            report.faults.append(f"sample {sample.name!r} in {element.name} raised {error!r}")


def _judge(observations: list[Observation], report: Report) -> None:
    faulty: set[int] = set()
    for observation in observations:
        if isinstance(observation.error, MissingDtypeError):
            continue
        op = observation.op
        entry = report.ops[op.name]
        entry.calls += 1
        if observation.has_bad_inputs or any(id(part) in faulty for part in observation.parts):
            faulty.add(id(observation))
        elif fault := observation.fault():
            faulty.add(id(observation))
            served = registry.kernels_for(op, report.device.type, observation.dtype)
            if served or op.decomposition is not None:
                entry.status = "failing"
                entry.faults.append(f"{observation.describe()} {fault}")
            elif not op.is_optional and entry.status != "failing":
                entry.status = "missing"
                note = f"{op.name} has no kernel for {observation.dtype.name}"
                entry.faults += [] if note in entry.faults else [note]
