"""Calls, futures, asyncio and streams, on the real OpenVINO runtime and its CPU device."""

import asyncio
import contextlib
import gc
import itertools
import os
import threading
import weakref
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path

import npu_support as models
import numpy as np
import pytest
from support import run_script

import ctorch
from ctorch.npu import CompiledModel


@pytest.fixture
def double(tmp_path):
    return CompiledModel(models.doubling(tmp_path / "m.onnx"), "CPU", "throughput")


def filled(value, size=4):
    return np.full(size, value, np.float32)


@contextlib.contextmanager
def stalled(model):
    """Keep every worker of the model's pool busy."""
    go = threading.Event()
    for _ in range(2 * model.optimal_request_count):
        model._pool.enqueue(go.wait)
    try:
        yield
    finally:
        go.set()


def test_inputs_come_by_position_name_or_dict(tmp_path):
    model = CompiledModel(models.sum_and_product(tmp_path / "m.onnx", (4,)), "CPU")
    a, b = filled(2), filled(3)
    results = [model(a, b), model(a, b=b), model({"b": b, 0: a}), model.submit(b=b, a=a).result()]
    results += model.map([(a, b), [a, b], {"a": a, "b": b}])
    assert [[each[0].item() for each in result] for result in results] == [[5, 6]] * 7
    for call in (model, model.submit):
        with pytest.raises(TypeError, match="no value is given for input 'b'"):
            call(a)
        with pytest.raises(TypeError, match="'a' is given twice"):
            call(a, a=a)
        with pytest.raises(TypeError, match="got 3 inputs"):
            call(a, a, a)
        with pytest.raises(ValueError, match="has shape"):
            call(a, filled(0, 5))


def test_submit_copies_blocks_when_full_and_frees_room_on_a_cancel(double):
    buffer, late = filled(0), []
    with stalled(double):
        futures = []
        for number in range(double._pool.capacity):
            buffer[:] = number
            futures.append(double.submit(buffer))
        blocked = threading.Thread(target=lambda: late.append(double.submit(filled(50))))
        blocked.start()
        blocked.join(0.05)
        assert not late
        assert futures[0].cancel()
        blocked.join()
    assert isinstance(futures[0], Future)
    with pytest.raises(CancelledError):
        futures[0].result()
    assert [each.result()[0] for each in futures[1:]] == [2 * n for n in range(1, len(futures))]
    assert late[0].result()[0] == 100


def test_a_callback_may_submit_to_a_full_pool(double):
    follow_ups, all_made = [], threading.Semaphore(0)

    def follow_up(_):
        follow_ups.extend(double.submit(filled(1)) for _ in range(20))
        all_made.release()

    with stalled(double):
        for _ in range(double._pool.capacity):
            double.submit(filled(0)).add_done_callback(follow_up)
    assert all(all_made.acquire(timeout=60) for _ in range(double._pool.capacity))
    assert {each.result()[0].item() for each in follow_ups} == {2}


def test_a_failure_reaches_its_own_caller_alone(tmp_path):
    model = CompiledModel(models.reshaping(tmp_path / "m.onnx"), "CPU")
    good, sizes = (filled(1, 6), np.array([2, 3])), itertools.count(4)

    def bad():  # a new one each time: OpenVINO's Reshape does not check a repeated shape again
        return filled(1, 6), np.array([next(sizes), 4])

    futures = [model.submit(*(bad() if number % 3 == 0 else good)) for number in range(30)]
    assert [each.exception() is not None for each in futures] == [True, False, False] * 10
    stream = model.map([good, good, bad(), good])
    assert [next(stream).shape, next(stream).shape] == [(2, 3), (2, 3)]
    for failing in (
        lambda: next(stream),
        lambda: model(*bad()),
        lambda: asyncio.run(model.infer_async(*bad())),
    ):
        with pytest.raises(RuntimeError, match="inference failed"):
            failing()
    assert model(*good).shape == (2, 3)


def test_map_keeps_order_and_reads_little_ahead(double):
    buffer, read = filled(0), itertools.count(1)

    def endless():
        while True:
            buffer[:] = next(read)
            yield buffer

    results = [each[0].item() for each in itertools.islice(double.map(endless()), 200)]
    assert results == list(range(2, 402, 2))
    assert next(read) <= 201 + double._pool.capacity


@pytest.mark.parametrize("last", [lambda: 1 / 0, lambda: filled(0, 5)], ids=["source", "item"])
def test_map_gives_the_earlier_results_before_an_error(double, last):
    results = []
    with pytest.raises((ZeroDivisionError, ValueError)):
        for result in double.map(filled(n) if n < 3 else last() for n in range(9)):
            results.append(result[0].item())
    assert results == [0, 2, 4]


@pytest.mark.parametrize("frame", [filled(0), ctorch.zeros(4)], ids=["numpy", "ctorch"])
def test_awaiting_leaves_the_loop_free_and_answers_for_the_frame_given(double, frame):
    async def main():
        tasks = []
        with stalled(double):
            for number in range(100):
                frame[:] = number
                tasks.append(asyncio.create_task(double.infer_async(frame)))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(double.infer_async(filled(0)), 0.01)
        refused = double.infer_async(filled(0, 5))
        with pytest.raises(ValueError, match="has shape"):
            await refused
        return [each[0].item() for each in await asyncio.gather(*tasks)]

    assert asyncio.run(main()) == list(range(0, 200, 2))


def test_a_dropped_model_answers_its_futures_and_goes(tmp_path):
    model = CompiledModel(models.doubling(tmp_path / "m.onnx"), "CPU")
    futures = [model.submit(filled(n)) for n in range(4)]
    workers, gone = list(model._pool._workers._threads), weakref.ref(model)
    del model
    assert [each.result()[0].item() for each in futures] == [0, 2, 4, 6]
    for worker in workers:
        worker.join(60)
    assert gone() is None and not any(worker.is_alive() for worker in workers)


SIZE = 4096  # 16 kB each way, so that keeping one in ten of 10,000 inputs would show


def from_threads(model, count):
    def client(numbers):
        request, cancelled = model.create_request(), 0
        for number in numbers:
            if number % 3:
                future = model.submit(filled(number, SIZE))
                stopped, result = number % 7 == 0 and future.cancel(), future.result
            else:
                request.set_input(0, filled(number, SIZE))
                request.start_async()
                stopped = number % 7 == 0 and request.cancel()
                result = lambda: request.wait() and request.output()  # noqa: E731
            if stopped:
                cancelled += 1
                with pytest.raises(CancelledError):
                    result()
            else:
                assert (result().numpy() == 2 * number).all()
        return cancelled

    with ThreadPoolExecutor(8) as clients:
        return sum(clients.map(client, [range(first, count, 8) for first in range(8)]))


def from_asyncio(model, count):
    async def client(numbers):
        cancelled = 0
        for number in numbers:
            task = asyncio.create_task(model.infer_async(filled(number, SIZE)))
            await asyncio.sleep(0)
            if number % 7 == 0 and task.cancel():
                cancelled += 1
                with pytest.raises(asyncio.CancelledError):
                    await task
            else:
                assert ((await task).numpy() == 2 * number).all()
        return cancelled

    async def main():
        return sum(await asyncio.gather(*(client(range(first, count, 50)) for first in range(50))))

    return asyncio.run(main())


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads memory use from /proc")
@pytest.mark.parametrize("load", [from_threads, from_asyncio])
def test_ten_thousand_requests_get_their_own_answers_in_flat_memory(tmp_path, load):
    model = CompiledModel(models.doubling(tmp_path / "m.onnx", (SIZE,)), "CPU", "throughput")
    load(model, 1000)
    before = resident_bytes()
    assert load(model, 10_000) > 100
    assert resident_bytes() - before < 8 * 2**20


ENDINGS = {
    "request": "request = model.create_request(); request.set_input(0, x); request.start_async()",
    "futures": "[model.submit(x).add_done_callback(lambda f: print(f.result().shape[1])) "
    "for _ in range(3)]",
    "stream": "stream = model.map(x for _ in range(99)); next(stream)",
    "daemons": "[threading.Thread(target=serve, args=[call], daemon=True).start() for call in "
    "(model, model, lambda x: model.submit(x).result())]; model(x)",
    "late thread": "threading.Timer(0.2, lambda: print(model.submit(x).result().shape[1])).start()",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_process_exits_cleanly_with_work_in_flight(tmp_path, ending):
    printed = run_script(
        f"""
        import sys, threading, numpy, ctorch
        sys.stderr = sys.stdout
        model = ctorch.npu.CompiledModel({str(models.slow(tmp_path / "m.onnx", 4))!r}, "CPU")
        x = numpy.ones((1024, 512), "float32")
        def serve(call):
            while True:
                call(x)
        {ENDINGS[ending]}
        """
    )
    assert "".join(printed.split()) == "512" * {"futures": 3, "late thread": 1}.get(ending, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_instead_of_hanging(tmp_path):
    printed = run_script(
        f"""
        import os, numpy, ctorch
        path, x = {str(models.doubling(tmp_path / "m.onnx"))!r}, numpy.ones(4, "float32")
        model = ctorch.npu.CompiledModel(path, "CPU")
        model.submit(x).result()
        if os.fork() == 0:
            for use in (model, model.submit, lambda x: ctorch.npu.CompiledModel(path, "CPU")):
                try:
                    use(x)
                except RuntimeError as error:
                    print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print(model(x)[0].item())
        """
    )
    assert printed.split() == ["True", "True", "True", "2.0"]
