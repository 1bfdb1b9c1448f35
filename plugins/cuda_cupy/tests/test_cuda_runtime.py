"""Streams, transfers, memory, devices and DLPack."""

import gc
import io
import threading

import numpy as np
import pytest
from cuda_support import keep_busy, needs_device, no_waits

import ctorch
from ctorch import cuda
from ctorch.dispatch.dlpack import Capsule
from ctorch.utils.data import DataLoader, PrefetchLoader, TensorDataset

pytestmark = needs_device
cupy = pytest.importorskip("cupy")
COUNT = 50_000  # too many for the driver to take along at once


def late_threes():
    """A tensor that the current stream will fill only after a while."""
    keep_busy()
    return ctorch.ones(COUNT, device="cuda") * 3


def test_a_stream_waits_for_another():
    side, main = cuda.Stream(), cuda.current_stream()
    assert main == cuda.default_stream() != side
    with cuda.stream(side):
        assert cuda.current_stream() == side
        assert cupy.cuda.get_current_stream().ptr == side.cuda_stream
        x = late_threes()
        product = x[None, :8] @ x[:8, None]
    assert cuda.current_stream() == main
    main.wait_stream(side)
    assert (x.sum().item(), product.item()) == (3 * COUNT, 72)
    assert side.query()


def test_events_time_and_wait():
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    assert end.query()
    with pytest.raises(ValueError, match="record both"):
        start.elapsed_time(end)
    start.record()
    late_threes()
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(cuda.current_stream().record_event())


def test_record_stream_delays_reuse():
    x, side = ctorch.ones(COUNT, device="cuda"), cuda.Stream()
    side.wait_stream(cuda.current_stream())
    with side:
        keep_busy()
        total = (x[1:] * 1 * 1 * 1 + x[1:]).sum()
    x[1:].record_stream(side)
    del x
    assert not ctorch.zeros(COUNT, device="cuda").any()
    side.synchronize()
    assert total.item() == 2 * (COUNT - 1)


@pytest.mark.parametrize("count", [10, COUNT])
@pytest.mark.parametrize("pinned", [False, True])
def test_an_upload_never_waits_and_its_source_is_free_at_once(pinned, count):
    source = ctorch.ones(count, pin_memory=pinned)
    assert source.is_pinned() == pinned
    keep_busy()
    with no_waits():
        moved = source.cuda()
    source.zero_()
    assert moved.sum().item() == count


def test_non_blocking_copies_keep_their_memory_and_layout():
    values = ctorch.randn(200, 250).t()
    keep_busy()
    with no_waits():
        moved = values.pin_memory().to("cuda", non_blocking=True)
        ctorch.zeros(COUNT, pin_memory=True)  # would take the source's memory, were that free
        back = moved.to("cpu", non_blocking=True)
    cuda.synchronize()
    assert back.is_pinned() and back.stride() == moved.stride() == values.stride()
    assert ctorch.equal(back, values)


def test_transfer_in_both_directions():
    up = ctorch.Transfer(ctorch.ones(COUNT, pin_memory=True), "cuda")
    assert up.wait().sum().item() == COUNT and up.ready()
    assert ctorch.Transfer(late_threes(), "cpu").wait().sum().item() == 3 * COUNT


def test_prefetched_batches_outlive_queued_work():
    data = ctorch.arange(12.0)[:, None].repeat(1, COUNT)
    totals = []
    for (batch,) in PrefetchLoader(DataLoader(TensorDataset(data), 2), "cuda"):
        keep_busy()
        totals.append(batch.amax() + batch.amin())
    assert ctorch.stack(totals).tolist() == [1, 5, 9, 13, 17, 21]


def test_loader_workers_leave_the_device_alone():
    """A forked process cannot use CUDA, not even to seed its generator."""
    ctorch.rand(1, device="cuda")
    loader = DataLoader(TensorDataset(ctorch.arange(4)), 2, num_workers=1, pin_memory=True)
    assert [batch.cuda().sum().item() for (batch,) in loader] == [1, 5]


def test_memory_statistics():
    gc.collect(), cuda.synchronize(), cuda.empty_cache(), cuda.reset_peak_memory_stats()
    before, reserved, size = cuda.memory_allocated(), cuda.memory_reserved(), 200 << 20
    x = ctorch.empty(size, dtype=ctorch.uint8, device="cuda")
    assert cuda.memory_allocated() == before + size
    del x
    cuda.empty_cache()
    assert (cuda.memory_allocated(), cuda.memory_reserved()) == (before, reserved)
    assert cuda.memory_stats()["allocated_bytes.all.peak"] == before + size
    assert cuda.max_memory_reserved() >= cuda.max_memory_allocated() == before + size


def test_running_out_of_memory_is_recoverable():
    with pytest.raises(cuda.OutOfMemoryError, match="smaller batch"):
        ctorch.empty(cuda.mem_get_info()[1], device="cuda")
    assert late_threes()[0].item() == 3


def test_the_device_describes_itself():
    assert cuda.get_device_name() and cuda.is_bf16_supported()
    assert ctorch.accelerator.current_accelerator() == ctorch.device("cuda")
    with pytest.raises(RuntimeError, match="there is no device"):
        ctorch.ones(1, device=f"cuda:{cuda.device_count()}")


def test_ops_run_on_their_operands_device():
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = ctorch.ones(4, 4, device="cuda:1")
    result = ctorch.cat([x @ x, 1 + x]).sum()
    assert (str(result.device), result.item(), cuda.current_device()) == ("cuda:1", 96, 0)
    for index in (0, 1):
        with cuda.device(index):
            assert ctorch.ones(4, 4, device="cuda").device.index == index
    assert result.to("cuda:0").item() == ctorch.Transfer(result, "cuda:0").wait().item() == 96


def test_another_thread_computes():
    found = []
    thread = threading.Thread(target=lambda: found.append(late_threes()[:2].dot(x).item()))
    x = ctorch.ones(2, device="cuda")
    thread.start(), thread.join()
    assert found == [6]


def test_a_saved_tensor_returns_to_its_device():
    file = io.BytesIO()
    ctorch.save(ctorch.arange(6, device="cuda").view(2, 3).t(), file)
    file.seek(0)
    loaded = ctorch.load(file)
    assert loaded.is_cuda and loaded.tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.bfloat16, ctorch.bool], ids=str)
def test_dlpack_shares_strided_memory_with_cupy(dtype):
    x = ctorch.zeros(4, 6, dtype=dtype, device="cuda")
    view = x[1:, ::2].t()
    shared = cupy.from_dlpack(view)
    back = ctorch.from_dlpack(shared)
    assert shared.dtype == dtype.numpy and shared.data.ptr == view.data_ptr() == back.data_ptr()
    assert back.stride() == view.stride()
    back.fill_(1)
    assert x.sum().item() == 9


def test_dlpack_orders_the_streams():
    with cuda.Stream():
        capsule = late_threes().__dlpack__(stream=1)
    shared = cupy.from_dlpack(capsule)
    assert shared.get().sum() == 3 * COUNT

    class OnItsOwnStream:
        def __dlpack_device__(self):
            return 2, cuda.current_device()

        def __dlpack__(self, **options):
            with cuda.Stream():
                return late_threes().__dlpack__(**options)

    with cuda.Stream():
        assert ctorch.from_dlpack(OnItsOwnStream()).sum().item() == 3 * COUNT
    with pytest.raises(BufferError, match="no CUDA stream"):
        late_threes().__dlpack__(stream=0)


def test_dlpack_keeps_read_only_memory_so_and_copies_reversed_memory():
    x = ctorch.arange(5.0, device="cuda")
    capsule = x.__dlpack__(max_version=(1, 0))
    Capsule(capsule).mark_read_only()
    frozen = ctorch.from_dlpack(capsule)[1:]
    with pytest.raises(RuntimeError, match="read-only"):
        frozen.add_(1)
    assert Capsule(frozen.__dlpack__(max_version=(1, 0))).is_read_only
    assert ctorch.from_dlpack(cupy.from_dlpack(x)[::-1]).tolist() == [4, 3, 2, 1, 0]
    assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2, 3, 4]


def test_dlpack_with_pytorch_on_its_own_stream():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch built for CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.from_dlpack(late_threes().bfloat16())
        assert ctorch.from_dlpack(theirs + 1).float().sum().item() == 4 * COUNT


def test_storages_and_strided_views():
    def run(device):
        x = ctorch.arange(24.0, device=device).view(4, 6)
        windows, bits = x[1:].unfold(1, 3, 2), x[2].view(ctorch.int16)
        x[:3, :3].diagonal().mul_(2)
        y = x.new_empty(0).set_(x[3].untyped_storage(), 5, (2, 2), (7, 1))
        assert y.untyped_storage() is x.untyped_storage()
        values = [each.tolist() for each in (windows + 1, bits + 1, y)]
        return values, y.storage_offset(), len(y.untyped_storage())

    assert run("cuda") == run("cpu")
