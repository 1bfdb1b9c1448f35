"""Every sample call under `vmap` against a loop, and under `jvp` against its gradients."""

import numpy as np
import pytest

import ctorch
from ctorch import func
from ctorch.dispatch import registry
from ctorch.testing._samples import all_samples

SAMPLES = [
    sample
    for sample in all_samples()
    if ctorch.float64 in sample.dtypes
    and sample.inputs
    and not (sample.raises or sample.random or sample.reads_values)
]
# What a transform may say in place of an answer.
REFUSALS = ("cannot write a", "not supported for", "cannot be read", "draws random numbers")


@pytest.fixture(autouse=True, scope="module")
def _reference_kernels():
    with registry.without("cpu_numba"):
        yield


def on_copies(sample):
    def function(*tensors):
        return sample.run(ctorch, [each.clone() for each in tensors])

    return function


def unless_refused(call):
    try:
        return call()
    except RuntimeError as error:
        if not any(words in str(error) for words in REFUSALS):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_the_transforms_agree_with_plain_calls(sample):
    function, first = on_copies(sample), sample.tensors(ctorch, ctorch.float64)
    second = [each * 0.99 if each.is_floating_point() else each for each in first]
    batches = [ctorch.stack(pair) for pair in zip(first, second, strict=True)]
    found = unless_refused(lambda: func.vmap(function)(*batches))
    for ours, *wanted in zip(found, function(*first), function(*second), strict=True):
        np.testing.assert_allclose(ours.detach(), ctorch.stack(wanted).detach(), 1e-5, 1e-6)

    leaves = sample.tensors(ctorch, ctorch.float64, requires_grad=True)
    places = tuple(at for at, each in enumerate(leaves) if each.requires_grad)

    def total(*tensors):
        results = [each for each in function(*tensors) if each.is_floating_point()]
        return sum((each.sin().sum() for each in results), tensors[places[0]].sum())

    # A tangent is rounded where its value is, and a gradient is not.
    if not places or "float16" in sample.name or not total(*first).isfinite():
        return
    wanted = ctorch.grad(total(*leaves), [leaves[at] for at in places])
    found = unless_refused(lambda: func.vmap(func.grad(total, places))(*batches))
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours[0], 0 if theirs is None else theirs, 1e-5, 1e-6)

    def of_floats(*values):
        chosen = dict(zip(places, values, strict=True))
        return total(*(chosen.get(at, each) for at, each in enumerate(first)))

    primals = tuple(first[at] for at in places)
    tangents = tuple(each.cos() for each in primals)
    slope = unless_refused(lambda: func.jvp(of_floats, primals, tangents))[1]
    along = sum((g * t).sum() for g, t in zip(wanted, tangents, strict=True) if g is not None)
    np.testing.assert_allclose(slope, along, 1e-5, 1e-6)
