"""Memory statistics on the CPU, and the report of what holds memory."""

import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctorch
from ctorch import cpu, nn
from ctorch.dispatch import registry
from ctorch.profiler import memory_report, track_memory
from ctorch.profiler._blocks import Block, Coverage

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _no_garbage():
    gc.collect()
    with registry.without("cpu_numba"):
        yield


class Leaky(nn.Sequential):
    pass


def test_memory_counts_once_whoever_holds_it():
    before, array = cpu.memory_allocated(), np.zeros(MIB, np.uint8)
    x = ctorch.zeros(MIB // 4, requires_grad=True)
    kept = [x[1:], x.data, ctorch.from_numpy(array), ctorch.from_numpy(array), x.exp().sum()]
    kept += [ctorch.empty(MIB, device="meta")]
    gc.freeze()
    assert cpu.memory_allocated() - before == 3 * MIB + 4


def test_the_peak_follows_temporaries_and_older_tensors():
    old = ctorch.zeros(MIB)
    with track_memory() as tracked:
        start = tracked.peak()
        del old
        ctorch.zeros(MIB).exp()
        assert cpu.max_memory_allocated() - start == 4 * MIB
        cpu.reset_peak_memory_stats()
    assert tracked.peak() - start == -4 * MIB
    with pytest.raises(RuntimeError, match="track_memory"):
        cpu.reset_peak_memory_stats()


def test_the_report_names_holders_modules_lines_and_graphs():
    model, x = Leaky(nn.Linear(8, 512, bias=False), nn.Tanh()), ctorch.ones(512, 8)
    optimizer = ctorch.optim.SGD(model.parameters(), momentum=0.9)
    model(x).sum().backward()
    optimizer.step()
    with track_memory():
        losses = [model(x).sum() for _ in range(3)]
    report = memory_report()
    assert {(row.holder, row.place): row.nbytes for row in report.rows if "Leaky" in row.place} == {
        ("saved by graphs", "Leaky.1"): 3 * MIB,
        ("parameters", "Leaky.0"): 16384,
        ("gradients", "Leaky.0"): 16384,
        ("optimizer state", "Leaky.0"): 16384,
    }
    [graphs] = [each for each in report.graphs if each.place.startswith(__file__)]
    assert graphs[:3] == (3 * MIB, len(losses), "float32[] with grad_fn SumBackward0")
    assert (3 * MIB, 3, "cpu", "saved by graphs", graphs.place) in memory_report("line").rows
    assert "saved by graphs" in str(report)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), max_size=8))
def test_overlapping_ranges_count_once(ranges):
    covered, seen = Coverage(), set()
    for start, size in ranges:
        new = set(range(start, start + size)) - seen
        assert covered.add(Block(None, "cpu", size, None, start)) == len(new)
        seen |= new


def test_memory_that_comes_back_from_numpy_counts_once():
    before, reported = cpu.memory_allocated(), memory_report().nbytes
    x, array = ctorch.zeros(MIB // 4), np.zeros(MIB, np.uint8)
    kept = [ctorch.from_numpy(each) for each in (x.numpy(), array[:-10], array[10:])]
    assert cpu.memory_allocated() - before == memory_report().nbytes - reported == 2 * MIB, kept


def test_memory_that_is_lent_twice_counts_once_in_the_peak():
    array = np.zeros(MIB, np.uint8)
    with track_memory() as tracked:
        before = tracked.peak()
        for _ in range(2):
            parts = [ctorch.from_dlpack(array[start:]) for start in range(4)]
            assert MIB <= tracked.peak() - before < 2 * MIB
            del parts
