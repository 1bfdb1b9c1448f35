import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TOY, registered, toy_plugin

import ctorch
from ctorch.dispatch import ALL_DTYPES
from ctorch.dispatch.dlpack import Capsule
from ctorch.utils.dlpack import from_dlpack, to_dlpack


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only():
    array = np.arange(3.0)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("route", [lambda x: x, Legacy, lambda x: x.__dlpack__()])
def test_pytorch_shares_memory_both_ways(dtype, route):
    theirs = torch.zeros(2, 3, dtype=getattr(torch, dtype.name)).t()
    ours = ctorch.from_dlpack(route(theirs))
    back = torch.from_dlpack(route(ours))
    assert (ours.dtype, back.dtype) == (dtype, theirs.dtype)
    assert ours.data_ptr() == theirs.data_ptr() == back.data_ptr()
    assert ours.stride() == theirs.stride() == back.stride()
    ours[0, 1] = 1
    back[2, 0] = 1
    assert theirs.tolist() == ours.tolist() == [[0, 1], [0, 0], [1, 0]]


@given(st.lists(st.integers(0, 3), max_size=3), st.integers(1, 2), st.randoms())
def test_numpy_shares_any_layout_both_ways(shape, step, random):
    array = np.zeros(shape, np.float32)[(*[slice(None, None, step)] * len(shape), ...)]
    array = array.transpose(random.sample(range(len(shape)), len(shape)))
    ours = ctorch.from_dlpack(array)
    back = np.from_dlpack(ours)
    ours += 1
    back += 1
    assert ours.shape == back.shape == array.shape
    assert (array == 2).all()
    assert not array.size or ours.data_ptr() == array.ctypes.data == back.ctypes.data


def test_read_only_memory_stays_read_only():
    tensor = ctorch.from_dlpack(read_only())
    assert (tensor + 1).tolist() == [1, 2, 3]
    with pytest.raises(RuntimeError, match="read-only"):
        tensor[1:].mul_(2)
    assert not np.from_dlpack(tensor[1:]).flags.writeable
    assert not np.from_dlpack(tensor.expand(2, 3)).flags.writeable
    with pytest.raises(BufferError, match="legacy capsule cannot say"):
        to_dlpack(tensor)
    assert from_dlpack(tensor.__dlpack__(copy=True)).add_(1).tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.bfloat16], ids=str)
@pytest.mark.parametrize("route", [lambda x: x, Legacy])
def test_memory_lives_as_long_as_its_borrowers(dtype, route):
    array = np.ones(4, dtype.numpy)
    alive = weakref.ref(array)
    ours = ctorch.from_dlpack(route(ctorch.from_numpy(array)))
    borrowers = [ours[1:], ours.__dlpack__(), torch.from_dlpack(ours)]
    del array, ours
    while borrowers:
        assert alive() is not None
        borrowers.pop()
    assert alive() is None


@pytest.mark.parametrize("version", [None, (1, 0), (1, 9), (2, 0)])
def test_a_capsule_is_consumed_once(version):
    capsule = ctorch.arange(3).__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == (version is not None)
    assert from_dlpack(capsule).tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="only once"):
        from_dlpack(capsule)


def test_a_failed_import_releases_the_descriptor():
    array = torch.ones(2, dtype=torch.int32).view(torch.complex32)
    alive = weakref.ref(array)
    with pytest.raises(BufferError, match="no dtype"):
        ctorch.from_dlpack(array)
    del array
    gc.collect()
    assert alive() is None


def test_what_would_crash_a_consumer_is_copied_or_refused():
    reversed_ = np.arange(4.0)[::-1]
    assert torch.from_dlpack(ctorch.from_dlpack(reversed_)).tolist() == [3, 2, 1, 0]
    with pytest.raises(BufferError, match="negative strides"):
        ctorch.from_dlpack(reversed_, copy=False)
    unaligned = ctorch.from_numpy(np.zeros(17, np.uint8)[1:].view(np.float32))
    assert torch.from_dlpack(unaligned).data_ptr() % 4 == 0
    with pytest.raises(BufferError, match="not aligned"):
        unaligned.__dlpack__(copy=False)


def test_copies_are_independent_and_flagged():
    tensor = ctorch.zeros(2)
    capsule = Capsule(tensor.__dlpack__(max_version=(1, 0), copy=True))
    assert capsule._header.flags == 2
    np.from_dlpack(capsule)[:] = 1
    ctorch.from_dlpack(tensor, copy=True).add_(1)
    assert tensor.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda: ctorch.ones(1, requires_grad=True).__dlpack__(), r"detach\(\)"),
        (lambda: ctorch.ones(1).__dlpack__(stream=5), "no streams"),
        (lambda: ctorch.ones(1, device="meta").__dlpack__(), "does not share memory"),
        (lambda: ctorch.ones(1).__dlpack__(dl_device=(14, 0)), "serves DLPack device type 14"),
        (lambda: ctorch.ones(1).__dlpack__(dl_device=(14, 0), copy=False), "copy=False"),
    ],
)
def test_refused_exports(export, message):
    with pytest.raises(BufferError, match=message):
        export()


def test_non_producers_are_refused():
    with pytest.raises(TypeError, match="__dlpack__"):
        ctorch.from_dlpack([1, 2])


def test_a_device_with_its_own_memory_is_reached_by_copying(toy):
    array = np.arange(3.0)
    moved = ctorch.from_dlpack(array, device=toy)
    assert (moved.device, moved.tolist()) == (toy, [0, 1, 2])
    assert from_dlpack(moved.__dlpack__(dl_device=(1, 0))).tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="cannot reach"):
        ctorch.from_dlpack(array, device=toy, copy=False)


class UnifiedBackend(TOY["ToyBackend"]):
    """A device whose own memory has DLPack type 13, and which can use the host's as well."""

    dlpack_device_types = (13, 1)

    def __init__(self):
        self.streams = []

    def from_host(self, array, device):
        raise AssertionError("memory that the device can reach needs no staging")

    def dlpack_stream(self, device):
        return -1

    def to_dlpack(self, handle, stream, max_version):
        self.streams.append(stream)
        capsule = handle.memory.__dlpack__(max_version=max_version)
        Capsule(capsule)._tensor.device_type = 13
        return capsule

    def from_dlpack(self, capsule):
        return TOY["ToyArray"](np.from_dlpack(capsule))


def test_backends_hand_memory_over_and_the_registry_picks_by_device_type():
    backend = UnifiedBackend()
    with registered(toy_plugin("unified", backend=backend)):
        host = ctorch.zeros(3)
        shared, copied = ctorch.from_dlpack(host, device="unified", copy=False), host.to("unified")
        host += 1
        assert shared.data_ptr() == host.data_ptr()
        assert (shared.tolist(), copied.tolist()) == ([1, 1, 1], [0, 0, 0])
        assert shared.__dlpack_device__() == (13, 0)
        assert from_dlpack(shared.__dlpack__(stream=7)).device == shared.device
        ctorch.from_dlpack(shared)
        assert backend.streams == [7, -1]
