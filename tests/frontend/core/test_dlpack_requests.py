"""What `from_dlpack` asks of a producer."""

import numpy as np
import pytest

import ctorch
from ctorch.dispatch.dlpack import Capsule


class Producer:
    """It lies at `location`, and can give only a copy."""

    def __init__(self, location):
        self.location = location

    def __dlpack_device__(self):
        return self.location

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy is False or tuple(dl_device or self.location) != (1, 0):
            raise BufferError("only a copy on the host can be had")
        return np.arange(3.0).__dlpack__(max_version=max_version, copy=True)


@pytest.mark.parametrize("location", [(1, 0), (8, 0)])
def test_the_producer_is_told_of_copy_and_device(location):
    assert ctorch.from_dlpack(Producer(location), device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError):
        ctorch.from_dlpack(Producer(location), device="cpu", copy=False)


def test_a_capsule_that_is_a_copy_is_refused_without_copying():
    with pytest.raises(BufferError, match="copy=False"):
        ctorch.from_dlpack(np.ones(2).__dlpack__(max_version=(1, 0), copy=True), copy=False)


def test_pinned_memory_is_exported_as_the_device_that_it_reports():
    capsule = np.ones(2).__dlpack__(max_version=(1, 0))
    Capsule(capsule).relabel((3, 0))
    tensor = ctorch.from_dlpack(capsule)
    assert Capsule(tensor.__dlpack__()).__dlpack_device__() == tensor.__dlpack_device__() == (1, 0)
