"""Worker processes: their batches, their seeds, their failures and their end."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
import torch
from support import collector_off

import ctorch
from ctorch.utils import data
from ctorch.utils.data import DataLoader, TensorDataset

# Python 3.12 and later warn whenever a process with threads forks. PyTorch counts the cores.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork", "ignore:This DataLoader will")


@pytest.fixture(autouse=True)
def _nothing_is_left_running():
    with collector_off():
        yield
        assert multiprocessing.active_children() == []


def loader_of(function, size=4, **options):
    """A loader whose batches are `function(index)`. Forking spares the function from pickling."""
    options = {"num_workers": 2, "multiprocessing_context": "fork", **options}
    return DataLoader(range(size), None, collate_fn=function, **options)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_give_the_same_batches_in_the_same_order(context):
    images = ctorch.randn(9, 300, 200).transpose(1, 2)
    dataset = TensorDataset(images, ctorch.randn(9).bfloat16(), ctorch.zeros(9, 0).bool())

    def run(**options):
        generator = ctorch.Generator().manual_seed(1)
        loader = DataLoader(dataset, 4, shuffle=True, generator=generator, **options)
        return [tensor for _ in range(2) for batch in loader for tensor in batch]

    theirs = run(num_workers=2, multiprocessing_context=context, persistent_workers=True)
    for alone, shared in zip(run(), theirs, strict=True):
        assert (alone.dtype, alone.shape) == (shared.dtype, shared.shape)
        assert (alone == shared).all()
        shared.zero_()


def test_long_lists_of_indices_and_large_batches_do_not_deadlock():
    loader = DataLoader(TensorDataset(ctorch.arange(900_000)), 300_000, num_workers=1)
    assert [batch[-1].item() for (batch,) in loader] == [299_999, 599_999, 899_999]


@pytest.mark.parametrize("drop_last", [False, True])
def test_streams_are_interleaved_as_in_pytorch(drop_last):
    def run(D):
        class Shards(D.IterableDataset):
            def __iter__(self):
                worker = D.get_worker_info().id
                return iter(range(100 * worker, 100 * worker + [5, 0, 9][worker]))

        options = {"num_workers": 3, "multiprocessing_context": "fork", "drop_last": drop_last}
        return list(D.DataLoader(Shards(), 2, collate_fn=list, **options))

    assert run(data) == run(torch.utils.data)


def test_workers_are_seeded_apart_and_repeatably():
    def draw(index):
        assert data.get_worker_info().seed == ctorch.initial_seed()
        return random.random(), np.random.rand(), ctorch.rand(()).item()

    def run():
        ctorch.manual_seed(3)
        loader = loader_of(draw)
        return [number for _ in range(2) for numbers in loader for number in numbers]

    numbers = run()
    assert numbers == run() and len(set(numbers)) == len(numbers) == 24
    assert data.get_worker_info() is None


def test_worker_init_fn_has_the_last_word_on_seeds():
    loader = loader_of(lambda index: random.random(), worker_init_fn=random.seed)
    streams = [random.Random(0), random.Random(1)]
    assert list(loader) == [stream.random() for stream in streams * 2]


def test_persistent_workers_outlive_a_pass_even_an_abandoned_one():
    loader = loader_of(lambda index: (index, os.getpid()), persistent_workers=True)
    first = list(loader)
    next(iter(loader))
    assert list(loader) == first and os.getpid() not in dict(first).values()


def test_an_abandoned_pass_ends_even_workers_that_are_stuck():
    for _ in loader_of(lambda index: index and threading.Event().wait()):
        break


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("fail", "kind", "message"),
    [
        (lambda: {}["absent"], KeyError, r"(?s)absent.*worker process 1.*Traceback"),
        (lambda: throw(Picky(1, 2)), RuntimeError, "Picky: 1 and 2"),
        (lambda: next(iter(())), RuntimeError, "StopIteration"),
        (lambda: throw(FileNotFoundError(2, "gone")), FileNotFoundError, "gone"),
        (threading.Lock, TypeError, "cannot pickle"),
        (lambda: os._exit(3), RuntimeError, "worker 1 .*exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "worker 1 .*signal 9"),
    ],
)
def test_a_failure_is_reported_in_its_turn_and_costs_one_batch(fail, kind, message):
    batches = iter(loader_of(lambda index: fail() if index == 1 else index, 6))
    assert next(batches) == 0
    with pytest.raises(kind, match=message):
        next(batches)
    assert multiprocessing.active_children() == []
    assert list(batches) == [2, 3, 4, 5]


def test_a_hang_is_reported_after_the_timeout():
    with pytest.raises(RuntimeError, match=r"timed out after 0\.2 seconds, waiting for worker 0"):
        list(loader_of(lambda index: threading.Event().wait(), timeout=0.2))


def test_a_failing_worker_init_fn_is_reported():
    with pytest.raises(ZeroDivisionError):
        list(loader_of(int, worker_init_fn=lambda worker: 1 / worker))


def test_a_failing_stream_ends_and_the_others_go_on():
    class Fragile(data.IterableDataset):
        def __iter__(self):
            worker = data.get_worker_info().id
            return (worker // (worker or 1 - step) for step in range(3))

    batches = iter(DataLoader(Fragile(), None, num_workers=2, multiprocessing_context="fork"))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [1, 1]


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_workers_end_with_their_parent(ending):
    script = f"""
        import os, threading
        from ctorch.utils.data import DataLoader

        stuck = lambda index: index and threading.Event().wait()
        options = dict(collate_fn=stuck, num_workers=2, multiprocessing_context="fork")
        batches = iter(DataLoader(range(9), None, **options))
        print(next(batches), flush=True)
        {ending}
    """
    # The workers hold the output pipe too, so this returns only once they are gone.
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("0\n", "")
