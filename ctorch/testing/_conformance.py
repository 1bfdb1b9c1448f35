"""Running the conformance suite on a device, and reporting how each op and feature fared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ctorch.dispatch import OPS, Op, device, dtype, registry
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dtypes import KNOWN_DTYPES
from ctorch.testing._cases import Case, cases_in, device_under_test
from ctorch.testing._outcome import FEATURES, Outcome, Skips
from ctorch.testing._sample import Sample

Status = Literal["native", "decomposed", "absent", "failing", "missing"]

_FAULTS_SHOWN = 3
# Each change between the device and the reference empties the kernel tables, so samples share one.
_SAMPLES_PER_CASE = 50


@dataclass
class OpReport:
    """How one op fared. `plugins` serve it, by priority; `calls` were held to the reference.

    `status` is "native" with a kernel, "decomposed" without, and "failing" if there are `faults`.
    With no kernel and no decomposition, an optional op is "absent" and a required one "missing".
    """

    status: Status
    plugins: list[str]
    calls: int = 0
    faults: list[str] = field(default_factory=list)


@dataclass
class Report:
    """The outcome of `check_device`. Print it for a summary.

    `ops` has an `OpReport` for each op by name. `features` says of copies, DLPack, streams and
    plans whether each "passed", "failed" or was "not tested". `faults` are those that belong to no
    op. `skipped` has a reason for each sample.
    """

    device: device
    ops: dict[str, OpReport]
    features: dict[str, str] = field(default_factory=lambda: dict.fromkeys(FEATURES, "not tested"))
    faults: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether the backend has no fault, and no op is failing or missing."""
        return not (self.faults or self.named("failing") or self.named("missing"))

    def named(self, status: Status) -> list[str]:
        """The ops that have `status`."""
        return [name for name, op in self.ops.items() if op.status == status]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        native = self.named("native")
        tested = (name for name, op in self.ops.items() if op.status != "absent")
        lists = {
            "native": [name for name in native if not OPS[name].is_optional],
            "decomposed": self.named("decomposed"),
            "optional, native": [name for name in native if OPS[name].is_optional],
            "optional, absent": self.named("absent"),
            "no sample reached": [name for name in tested if not self.ops[name].calls],
            "missing": self.named("missing"),
            "failing": self.named("failing"),
        }
        for title, names in lists.items():
            if names:
                yield f"{title} ({len(names)}): {', '.join(names)}"
        for op in self.ops.values():
            yield from _abridged(op.faults)
        yield ", ".join(f"{name}: {state}" for name, state in self.features.items())
        yield from _abridged(self.faults)
        for reason, count in Counter(self.skipped.values()).items():
            yield f"skipped ({count}): {reason}"
        calls = sum(op.calls for op in self.ops.values())
        yield f"{self.device}: {'passed' if self.passed else 'FAILED'}, {calls} calls compared"

    def _add(self, case: Case, outcome: Outcome) -> None:
        self.skipped |= outcome.skipped
        is_clean = not (outcome.skipped or outcome.faults)
        if case.feature and is_clean and self.features[case.feature] != "failed":
            self.features[case.feature] = "passed"
        for name, count in outcome.calls.items():
            self.ops[name].calls += count
        for culprit, text, is_missing in outcome.faults:
            texts = self.faults
            if culprit in self.features:
                self.features[culprit] = "failed"
            elif culprit is not None:
                op = self.ops[culprit]
                op.status = "missing" if is_missing and op.status != "failing" else "failing"
                texts = op.faults
            if text not in texts:
                texts.append(text)


def _abridged(faults: list[str]) -> Iterator[str]:
    yield from (f"  {fault}" for fault in faults[:_FAULTS_SHOWN])
    if len(faults) > _FAULTS_SHOWN:
        yield f"  ... and {len(faults) - _FAULTS_SHOWN} more"


def check_device(
    device: DeviceLike,
    *,
    dtypes: Sequence[dtype] = KNOWN_DTYPES,
    samples: Iterable[Sample] | None = None,
    skips: Mapping[str, str] | None = None,
    progress: Callable[[dtype, int, int], None] | None = None,
) -> Report:
    """Run the conformance suite on a device, in those of `dtypes` that it holds.

    Each op that the samples reach, forward and backward, on dense and strided inputs, is run again
    by the host's reference plugin, and must agree in values, errors, shape, dtype and layout. Then
    the device's DLPack, streams and plans are checked, unless `samples` names a table of your own.

    `skips` maps patterns such as "tanh", "sort:int8" or "plans" to reasons. What they match never
    runs. `progress` is called with a dtype, how many of its cases are done, and how many it has.
    """
    where, known = device_under_test(device), Skips(skips)
    held = registry.backend_for(where.type).dtypes
    if not (chosen := [each for each in dtypes if each in held]):
        names = ", ".join(each.name for each in held)
        raise ValueError(f"check_device: {where} holds none of these dtypes; choose from {names}")
    report = Report(where, {name: _from_table(OPS[name], where, chosen) for name in sorted(OPS)})
    samples = None if samples is None else list(samples)
    for element in chosen:
        cases = cases_in(element, samples, _SAMPLES_PER_CASE)
        claimed = [case for case in cases if case.applies_to(where)]
        for done, case in enumerate(claimed):
            if progress:
                progress(element, done, len(claimed))
            report._add(case, case.run(where, known))
        if progress:
            progress(element, len(claimed), len(claimed))
    return report


def _from_table(op: Op, where: device, dtypes: Sequence[dtype]) -> OpReport:
    if op.decomposition is None:  # the samples show whether it lacks one of these dtypes
        dtypes = registry.backend_for(where.type).dtypes
    found = [registry.kernels_for(op, where.type, each) for each in dtypes if each in op.dtypes]
    if priorities := {plugin.name: plugin.priority for kernels in found for plugin, _ in kernels}:
        return OpReport("native", sorted(priorities, key=lambda name: -priorities[name]))
    if op.decomposition is not None:
        return OpReport("decomposed", [])
    return OpReport("absent" if op.is_optional else "missing", [])
