"""Tensors in shared memory, and the processes that get them."""

import gc
import os
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import pytest

import ctorch
from ctorch import multiprocessing as mp
from ctorch import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

HOGWILD = """
import ctorch
import ctorch.multiprocessing as mp

def work(index, model, marks, turn):
    marks[index] = index + 1
    optimizer = ctorch.optim.SGD(model.parameters(), lr=1.0)
    with turn.get_lock():
        model(ctorch.ones(1, 2)).sum().backward()
        optimizer.step()

if __name__ == "__main__":
    model, marks = ctorch.nn.Linear(2, 1).share_memory(), ctorch.zeros(2)
    ctorch.nn.init.zeros_(model.weight)
    mp.spawn(work, (model, marks, mp.get_context("spawn").Value("i")), nprocs=2)
    print(model.weight.tolist(), marks.tolist())
"""


def passed(value):
    return pickle.loads(ForkingPickler.dumps(value))


def test_spawned_processes_train_one_model(tmp_path):
    (tmp_path / "train.py").write_text(HOGWILD)
    run = subprocess.run([sys.executable, tmp_path / "train.py"], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("[[-2.0, -2.0]] [1.0, 2.0]\n", "")


@pytest.mark.parametrize(
    "through", [lambda x: x, lambda x: x.data, lambda x: x[1], lambda x: x.untyped_storage()]
)
def test_every_tensor_on_a_storage_moves_with_it(through):
    whole = ctorch.arange(6.0).view(2, 3).clone()
    column, storage = whole.t()[1], whole.untyped_storage()
    assert not whole.is_shared()
    through(whole).share_memory_()
    assert whole.is_shared() and column.is_shared() and whole.untyped_storage() is storage
    mp.spawn(lambda index: column.add_(10), start_method="fork")
    assert whole.tolist() == [[0, 11, 2], [3, 14, 5]]


def test_a_tensor_moves_with_its_only_alias():
    weight = nn.Parameter(ctorch.ones(2))
    weight.data.share_memory_()
    assert weight.is_shared() and weight.requires_grad


def test_passing_keeps_classes_layouts_and_ties_but_pickling_copies():
    weight = nn.Parameter(ctorch.arange(6).bfloat16().view(2, 3).t())
    weight.note = "kept"
    twin, row, nothing = passed((weight, weight.detach()[1], ctorch.empty(0, 2)))
    assert (type(twin), twin.note, twin.stride(), nothing.shape) == (
        nn.Parameter,
        "kept",
        (1, 3),
        (0, 2),
    )
    copied = pickle.loads(pickle.dumps(weight))
    row.zero_()
    assert twin.requires_grad and twin.tolist() == weight.tolist() == [[0, 3], [0, 0], [2, 5]]
    assert not copied.is_shared() and copied[1].tolist() == [1, 4]


def test_a_compiled_function_sees_another_processes_writes():
    layer = nn.Linear(2, 1, bias=False).share_memory().requires_grad_(False)
    compiled = ctorch.compile(layer)
    for value in range(5):
        mp.spawn(lambda index, value: layer.weight.fill_(value), (value,), start_method="fork")
        assert compiled(ctorch.ones(1, 2)).item() == 2 * value


@pytest.mark.skipif(sys.platform != "linux", reason="counts /proc/self/fd")
def test_a_model_takes_two_descriptors_and_gives_them_back():
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    model = nn.Sequential(*[nn.BatchNorm1d(2) for _ in range(20)]).share_memory()
    assert all(each.is_shared() for each in model.state_dict().values())
    assert len(os.listdir("/proc/self/fd")) <= before + 2
    del model
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_one_failure_ends_the_rest_and_is_raised():
    def work(index, failure):
        if index:
            failure()
        mp.Event().wait(60)

    with pytest.raises(mp.ProcessRaisedException, match="KeyError: 'xxx") as raised:
        mp.spawn(work, (lambda: {}["x" * 200_000],), nprocs=2, start_method="fork")
    assert raised.value.error_index == 1
    with pytest.raises(mp.ProcessExitedException, match="exit code 3"):
        mp.spawn(work, (lambda: os._exit(3),), nprocs=2, start_method="fork")


def test_a_weight_that_cannot_be_shared_is_not_sent(toy):
    layer = nn.Linear(2, 1).to(toy)
    with pytest.raises(NotImplementedError, match="trained apart"):
        ForkingPickler.dumps(layer)
    received = pickle.loads(ForkingPickler.dumps(layer.state_dict()))
    assert received["weight"].equal(layer.weight)
