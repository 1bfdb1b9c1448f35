"""Collectives in a group of one rank. The emulator has a stand-in for NCCL, which only copies."""

import ctypes
import os
from types import SimpleNamespace
from unittest import mock

import pytest
from cuda_support import emulator, keep_busy, needs_device

import ctorch

pytestmark = needs_device


def stand_in():
    """The parameters are those of CuPy's binding. Here a type's code is its size."""
    copies = []

    class NcclCommunicator:
        def __init__(self, ndev, commId, rank):
            assert (ndev, commId, rank) == (1, b"key", 0)

        def allGather(self, sendbuf, recvbuf, count, datatype, stream):
            @ctypes.CFUNCTYPE(None)
            @emulator.compiling.no_collections()
            def copy():
                ctypes.memmove(recvbuf, sendbuf, count * datatype)

            copies.append(copy)  # which must outlive this call
            emulator.library.emulator_enqueue(ctypes.c_void_p(stream), copy)

        def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
            self.allGather(sendbuf, recvbuf, count, datatype, stream)

        reduceScatter = broadcast = allReduce

        def send(self, sendbuf, count, datatype, peer, stream):
            self.sent = sendbuf

        def recv(self, recvbuf, count, datatype, peer, stream):
            self.allGather(self.sent, recvbuf, count, datatype, stream)

    return SimpleNamespace(
        available=True,
        get_unique_id=lambda: b"key",
        NcclCommunicator=NcclCommunicator,
        groupStart=lambda: None,
        groupEnd=lambda: None,
        NCCL_SUM=0,
        NCCL_UINT8=1,
        NCCL_FLOAT32=4,
    )


@pytest.fixture
def dist(monkeypatch):
    pytest.importorskip("mpi4py")
    from ctorch_cuda_cupy import collectives

    if emulator is not None:
        monkeypatch.setattr(collectives, "nccl", stand_in())
        monkeypatch.setattr(collectives.runtime, "deviceGetPCIBusId", str)
    elif not collectives.nccl.available:
        pytest.skip("needs NCCL")
    with mock.patch.dict(os.environ, UCX_TLS="sm,self", FI_PROVIDER="shm"):
        ctorch.distributed.init_process_group("nccl")
        yield ctorch.distributed
        ctorch.distributed.destroy_process_group()


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.complex64])
def test_collectives_stay_on_the_device_and_in_stream_order(dist, dtype, async_op):
    values = ctorch.arange(6).to(dtype)
    for collective in [
        lambda x, y: dist.all_reduce(y.copy_(x), async_op=async_op),
        lambda x, y: dist.broadcast(y.copy_(x), 0, async_op=async_op),
        lambda x, y: dist.all_gather([y], x, async_op=async_op),
        lambda x, y: dist.reduce_scatter_tensor(y, x, async_op=async_op),
        lambda x, y: dist.gather(x, [y], async_op=async_op),
        lambda x, y: dist.scatter(y, [x], async_op=async_op),
    ]:
        values += 1
        source, target = values.cuda(), ctorch.zeros_like(values).cuda()
        keep_busy()
        with mock.patch.object(source._key.backend, "to_host", side_effect=AssertionError):
            work = collective(source.clone(), target)
            assert work.wait() if async_op else work is None
        assert target.tolist() == values.tolist()


def test_without_nccl_tensors_go_through_the_host(dist, monkeypatch):
    monkeypatch.setattr("ctorch_cuda_cupy.collectives.nccl", SimpleNamespace(available=False))
    parts = [ctorch.zeros(2).cuda()]
    with pytest.warns(UserWarning, match="through the host: CuPy found no NCCL"):
        dist.all_gather(parts, ctorch.ones(2).cuda(), dist.new_group())
    assert parts[0].tolist() == [1, 1]
