"""The conformance suite as a list of cases, which `check_device` and pytest both run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import ctorch
from ctorch.dispatch import OPS, device, dtype, float32, registry
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dtypes import KNOWN_DTYPES
from ctorch.frontend.core.defaults import HOST
from ctorch.testing._backend_checks import copy_faults, dlpack_faults, stream_faults
from ctorch.testing._op_checks import check_ops
from ctorch.testing._outcome import Fault, Outcome, Skips
from ctorch.testing._plan_checks import PROGRAMS, check_plan, compiles_plans
from ctorch.testing._probes import PROBES
from ctorch.testing._sample import Sample
from ctorch.testing._samples import all_samples


class Case(NamedTuple):
    """One check in one dtype. `feature` is None for a check of ops."""

    name: str
    element: dtype
    feature: str | None
    check: Callable[[device, dtype, Skips], Outcome]

    def applies_to(self, where: device) -> bool:
        """Whether the device claims the dtype and the feature."""
        backend = registry.backend_for(where.type)
        has_feature = {
            "dlpack": bool(backend.dlpack_device_types),
            "streams": backend.streams is not None,
            "plans": compiles_plans(where),
        }
        return self.element in backend.dtypes and has_feature.get(self.feature or "", True)

    def run(self, where: device, skips: Skips) -> Outcome:
        if self.feature and (reason := skips.reason(self.feature, self.element)):
            return Outcome(skipped={self.name: reason})
        return self.check(where, self.element, skips)


def device_under_test(name: DeviceLike) -> device:
    """The named device, or an error if it or the reference cannot run."""
    where = ctorch.device(name)
    registry.backend_for(HOST.type)
    backend = registry.backend_for(where.type)
    if not backend.holds_values:
        raise ValueError(f"the conformance suite compares values, and {where} holds none")
    registry.key_for(where, backend.dtypes[0])
    return where


def cases_in(element: dtype, samples: Sequence[Sample] | None, batch: int) -> Iterator[Case]:
    """The cases of a dtype, each of up to `batch` samples. With None, it is the whole suite."""
    yield Case("copies", element, "copies", partial(_check_backend, "copies", copy_faults))
    yield Case("primitives", element, None, _check_primitives)
    given = [*all_samples(), *PROBES] if samples is None else samples
    fitting = [sample for sample in given if element in sample.dtypes]
    for start in range(0, len(fitting), batch):
        part = fitting[start : start + batch]
        yield Case(part[0].name, element, None, partial(check_ops, part))
    if samples is not None:
        return
    yield Case("dlpack", element, "dlpack", partial(_check_backend, "dlpack", dlpack_faults))
    if element is float32:
        yield Case("streams", element, "streams", partial(_check_backend, "streams", stream_faults))
    for program in PROGRAMS:
        if element in program.dtypes:
            yield Case(f"plans-{program.name}", element, "plans", partial(check_plan, program))


def _check_backend(
    feature: str,
    faults: Callable[[device, dtype], Iterator[str]],
    where: device,
    element: dtype,
    skips: Skips,
) -> Outcome:
    try:
        texts = list(faults(where, element))
    except Exception as error:
        texts = [f"raised {error!r}"]
    return Outcome([Fault(feature, f"{feature} in {element.name}: {text}") for text in texts])


def _check_primitives(where: device, element: dtype, skips: Skips) -> Outcome:
    """A required op must have a kernel for some dtype. The samples show which dtypes it needs."""
    held = registry.backend_for(where.type).dtypes
    missing = [
        name
        for name, op in OPS.items()
        if not (op.decomposition or op.is_optional or skips.reason(name, element))
        and element in op.dtypes
        and not any(registry.kernels_for(op, where.type, each) for each in held)
    ]
    text = f"has no kernel for {element.name}"
    return Outcome([Fault(name, f"{name} {text}", is_missing=True) for name in missing])


def device_tests(
    device: DeviceLike,
    *,
    dtypes: Sequence[dtype] = KNOWN_DTYPES,
    skips: Mapping[str, str] | None = None,
) -> Callable[..., None]:
    """Return the suite as one parametrized pytest function. Give it a name that starts with `test`.

    The arguments are those of `check_device`. The device is first used when a case runs, so a
    fixture may register its plugin. Cases for what the device does not claim are skipped.
    """
    import pytest

    known = Skips(skips)
    cases = [case for element in dtypes for case in cases_in(element, None, 1)]

    def test_conformance(case: Case) -> None:
        where = device_under_test(device)
        if not case.applies_to(where):
            pytest.skip("the device does not claim this dtype or feature")
        outcome = case.run(where, known)
        if outcome.faults:
            texts = dict.fromkeys(fault.text for fault in outcome.faults)
            pytest.fail("\n".join(texts), pytrace=False)
        for reason in outcome.skipped.values():
            pytest.skip(reason)

    names = [f"{case.element.name}-{case.name}" for case in cases]
    return pytest.mark.parametrize("case", cases, ids=names)(test_conformance)
