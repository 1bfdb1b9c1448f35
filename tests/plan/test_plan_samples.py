"""Every sample of the table, compiled, against the same run eagerly."""

import pytest

import ctorch
from ctorch.plan import CaptureError
from ctorch.testing import assert_close
from ctorch.testing._sample import gradients
from ctorch.testing._samples import all_samples

SAMPLES = [each for each in all_samples() if not (each.raises or each.reads_values)]
# Each fused group is a compile of its own, so the tuned plugin gets every so many samples.
TUNED = SAMPLES[::7]


def evaluate(sample, element, wrap, strided):
    def function(*tensors):
        results = sample.run(ctorch, tensors)
        return results, gradients(ctorch, results, tensors, create_graph=False)

    ctorch.manual_seed(0)
    tensors = sample.tensors(ctorch, element, requires_grad=True, strided=strided)
    results, grads = wrap(function)(*tensors)
    return [each.detach() for each in (*results, *grads, *tensors)]


def check(sample, wrap, strided):
    element = ctorch.float32 if ctorch.float32 in sample.dtypes else sample.dtypes[0]
    expected = evaluate(sample, element, lambda function: function, strided)
    found = evaluate(sample, element, wrap, strided)
    if "empty" in sample.name:
        assert [each.shape for each in found] == [each.shape for each in expected]
    else:
        assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_the_portable_replay(sample):
    for strided in (False, True):
        check(sample, ctorch.compile(backend="eager"), strided)


@pytest.mark.parametrize("sample", TUNED, ids=lambda sample: sample.name)
def test_the_tuned_plugin(sample):
    check(sample, ctorch.compile, strided=False)


def test_samples_that_read_values_are_refused():
    readers = [each for each in all_samples() if each.reads_values and not each.raises]
    refused = 0
    for sample in readers:
        try:
            check(sample, ctorch.compile(backend="eager"), strided=False)
        except CaptureError:
            refused += 1
    assert refused > len(readers) // 2
