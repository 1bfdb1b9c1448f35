"""Every sample of the table, run under ctorch and under PyTorch."""

import warnings
from collections import Counter

import numpy as np
import pytest
import torch

import ctorch
from ctorch.testing._sample import gradients
from ctorch.testing._samples import all_samples

SAMPLES = all_samples()
# A bound on the error, relative to an element's size plus the size of the largest (at least 1).
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 4e-6, "float64": 1e-11}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}
# Strides take the same route in every dtype, so a few stand for the rest.
STRIDED_DTYPES = (ctorch.float32, ctorch.int64, ctorch.bool)


def each(samples):
    return pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.name)


def name_of(element):
    return str(element).rpartition(".")[2]


def evaluate(framework, sample, element, device="cpu", strided=False):
    """The results, their gradients, and in float64 the gradients of those."""
    tensors = sample.tensors(framework, element, device, requires_grad=True, strided=strided)
    results = sample.run(framework, tensors)
    twice = element.to_real() is ctorch.float64
    first = gradients(framework, results, tensors, create_graph=twice)
    second = gradients(framework, first, tensors, create_graph=False) if twice else []
    return results, first, second


def from_pytorch(sample, element, strided):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return evaluate(torch, sample, element, strided=strided)
        except RuntimeError as error:
            if "derivative for" not in str(error) or element.to_real() is not ctorch.float64:
                raise
        # PyTorch lacks a few second derivatives.
        tensors = sample.tensors(torch, element, requires_grad=True, strided=strided)
        results = sample.run(torch, tensors)
        return results, gradients(torch, results, tensors, create_graph=False), None


def assert_same_kind(actual, expected, context):
    described = [
        [(name_of(each.dtype), tuple(each.shape)) for each in tensors]
        for tensors in (actual, expected)
    ]
    assert described[0] == described[1], context


def assert_same_values(actual, expected, element, context):
    for ours, theirs in zip(actual, expected, strict=True):
        if not ours.dtype.is_differentiable:
            assert ours.tolist() == theirs.tolist(), context
            continue
        ours, theirs = (each if each.is_complex() else each.double() for each in (ours, theirs))
        ours, theirs = ours.numpy(force=True), theirs.numpy(force=True)
        kinds = [element.name, *(name_of(each.dtype) for each in expected)]
        tolerance = max(TOLERANCES.get(kind, 0) for kind in kinds)
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        if not np.allclose(ours, theirs, tolerance, tolerance * largest, equal_nan=True):
            np.testing.assert_allclose(
                ours, theirs, tolerance, tolerance * largest, err_msg=context
            )


def assert_matches(sample, element, strided):
    context = f"{element.name}, {'strided' if strided else 'dense'}"
    results, first, second = evaluate(ctorch, sample, element, strided=strided)
    expected, expected_first, expected_second = from_pytorch(sample, element, strided)
    assert_same_kind(results, expected, context)
    for ours, theirs in zip(results, expected, strict=True):
        assert ours.requires_grad == theirs.requires_grad, f"requires_grad: {context}"
        # Code that calls view() on PyTorch's result must be able to on ours.
        assert ours.is_contiguous() or not theirs.is_contiguous(), f"contiguity: {context}"
    assert_same_kind(first, expected_first, f"gradients: {context}")
    if sample.random:
        return
    assert_same_values(results, expected, element, context)
    # A half-precision gradient is rounded after every step, and the steps are not the same.
    if element.itemsize > 2:
        assert_same_values(first, expected_first, element, f"gradients: {context}")
    if expected_second is not None:
        # A constant gradient may have no graph in one framework, and a graph of zeros in the other.
        second = second or [ctorch.zeros(each.shape) for each in expected_second]
        expected_second = expected_second or [torch.zeros(tuple(each.shape)) for each in second]
        assert_same_values(second, expected_second, element, f"second gradients: {context}")


def test_sample_names_are_unique():
    assert [name for name, count in Counter(s.name for s in SAMPLES).items() if count > 1] == []


@each([sample for sample in SAMPLES if not sample.raises])
def test_matches_pytorch(sample, each_cpu_plugin):
    for element in sample.dtypes:
        assert_matches(sample, element, strided=False)
        if element in STRIDED_DTYPES or len(sample.dtypes) == 1:
            assert_matches(sample, element, strided=True)


@each([sample for sample in SAMPLES if sample.raises])
def test_refuses_what_pytorch_refuses(sample, each_cpu_plugin):
    for element in sample.dtypes:
        for framework in (torch, ctorch):
            tensors = sample.tensors(framework, element)
            with pytest.raises(sample.raises):
                sample.run(framework, tensors)


@each([sample for sample in SAMPLES if not (sample.raises or sample.reads_values)])
def test_meta_device_gives_the_same_shapes(sample):
    element = ctorch.float32 if ctorch.float32 in sample.dtypes else sample.dtypes[-1]
    on_meta = evaluate(ctorch, sample, element, "meta")
    for actual, expected in zip(on_meta, evaluate(ctorch, sample, element), strict=True):
        assert_same_kind(actual, expected, element.name)
        assert all(each.is_meta for each in actual)
