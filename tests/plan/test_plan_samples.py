"""Every sample of the table, compiled, against the same run eagerly."""

import pytest
from compiling import deferred, eager, static

import ctorch
from ctorch.testing import assert_close
from ctorch.testing._sample import gradients
from ctorch.testing._samples import all_samples

SAMPLES = [each for each in all_samples() if not each.raises]
# Each fused group is a compile of its own, so the tuned plugin gets only some of the samples.
TUNED = SAMPLES[::19]


def element_of(sample):
    return ctorch.float32 if ctorch.float32 in sample.dtypes else sample.dtypes[0]


def evaluate(sample, function, strided):
    ctorch.manual_seed(0)
    tensors = sample.tensors(ctorch, element_of(sample), requires_grad=True, strided=strided)
    found = [each.detach() for each in (*function(*tensors), *tensors)]
    return [each.shape for each in found] if "empty" in sample.name else found


def check(sample, wrap, strided, calls):
    def function(*tensors):
        results = sample.run(ctorch, tensors)
        grads = gradients(ctorch, results, tensors, create_graph=False)
        return [each.detach() for each in (*results, *grads)]

    expected, compiled = evaluate(sample, eager(function), strided), wrap(function)
    for _ in range(calls):
        assert_close(evaluate(sample, compiled, strided), expected, equal_nan=True)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_op_by_op_and_then_as_a_plan(sample):
    check(sample, deferred, strided=len(sample.name) % 2 == 0, calls=2)


@pytest.mark.parametrize("sample", TUNED, ids=lambda sample: sample.name)
def test_the_tuned_plugin(sample):
    check(sample, ctorch.compile, strided=False, calls=2)


def test_a_replay_is_right_or_refused():
    readers = [each for each in SAMPLES if each.reads_values]
    for sample in SAMPLES[::5]:
        if not sample.reads_values:
            check(sample, static, strided=True, calls=1)
    refused = 0
    for sample in readers:
        try:
            check(sample, static, strided=False, calls=1)
        except ctorch.plan.CaptureError:
            refused += 1
    assert refused > len(readers) // 2


def test_errors_reach_the_line_that_causes_them():
    def is_caught(sample, tensors):
        try:
            sample.run(ctorch, tensors)
        except Exception:
            return True
        return False

    for sample in all_samples():
        if sample.raises:
            tensors = sample.tensors(ctorch, element_of(sample), requires_grad=False)
            assert deferred(is_caught)(sample, tensors) == is_caught(sample, tensors), sample.name
