"""What leans most on the operating system. These need no oracle, so they also run on Windows."""

import ctypes
import os
import sys
import threading

import pytest
from support import python, run_script

import ctorch
from ctorch import nn
from ctorch.dispatch import registry
from ctorch.utils.data import DataLoader, TensorDataset

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows behaves so")


def trained(wrap=lambda step: step):
    """A small CNN's parameters after a few steps."""
    ctorch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(784, 10)
    )
    optimizer = ctorch.optim.SGD(model.parameters(), lr=0.1)

    @wrap
    def step(images, labels):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    for _ in range(4):
        step(ctorch.randn(32, 3, 16, 16), ctorch.arange(32) % 10)
    return list(model.parameters())


def test_tuned_and_compiled_training_match_the_reference():
    assert registry.plugins_for("cpu")[0].name == "cpu_numba"
    with registry.without("cpu_numba"):
        expected = trained()
    ctorch.testing.assert_close(trained(), expected)
    ctorch.testing.assert_close(trained(ctorch.compile), expected)


def test_spawned_workers_give_the_batches_of_a_plain_loader():
    dataset = TensorDataset(ctorch.arange(6 << 16).reshape(6, -1))  # more than a socket holds
    loader = DataLoader(dataset, 2, num_workers=2, multiprocessing_context="spawn")
    ctorch.testing.assert_close(list(loader), list(DataLoader(dataset, 2)))


def test_spawn_reports_a_process_that_ends_without_a_word():
    with pytest.raises(ctorch.multiprocessing.ProcessExitedException, match="exit code 3"):
        ctorch.multiprocessing.spawn(_exit, args=(3,))


def _exit(index, code):
    os._exit(code)


@pytest.fixture
def saved(tmp_path):
    ctorch.save("old", path := tmp_path / "größe 模型.pt")
    return path


def test_a_save_that_is_cut_short_leaves_the_earlier_file(saved):
    script = """
        import os, ctorch
        os.fsync = lambda descriptor: os._exit(0)
        ctorch.save("new", os.environ["SAVED"])
        print("finished")
    """
    assert run_script(script, SAVED=str(saved)) == ""
    assert ctorch.load(saved) == "old"


def test_a_save_outlasts_a_brief_reader(saved):
    closing = threading.Timer(0.1, saved.open("rb").close)
    closing.start()
    ctorch.save(content := b"\r\n\n\x1a", saved)  # which a file in text mode would change
    closing.join()
    assert ctorch.load(saved) == content and os.listdir(saved.parent) == [saved.name]


@on_windows
def test_a_file_that_stays_open_is_left_whole(saved):
    with saved.open("rb"), pytest.raises(PermissionError):
        ctorch.save("new", saved)
    assert ctorch.load(saved) == "old" and os.listdir(saved.parent) == [saved.name]


@on_windows
def test_a_save_keeps_the_access_list(saved):
    def access_list():
        descriptor, size = ctypes.create_string_buffer(1024), ctypes.c_ulong()
        assert library.GetFileSecurityW(str(saved), 4, descriptor, 1024, ctypes.byref(size))
        return descriptor.raw

    library, private = ctypes.WinDLL("advapi32"), ctypes.c_void_p()
    usual = access_list()
    parse = library.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:P(A;;FA;;;BA)", 1, ctypes.byref(private), None)
    assert library.SetFileSecurityW(str(saved), 4, private)
    before = access_list()
    ctorch.save("new", saved)
    assert access_list() == before != usual and ctorch.load(saved) == "new"


@on_windows
def test_a_spawned_process_writes_to_the_tensors_that_it_is_given():
    script = """
        import operator, ctorch, ctorch.multiprocessing as mp
        values = ctorch.zeros(3)
        process = mp.Process(target=operator.iadd, args=(values[1:], 2))
        process.start()
        process.join()
        print(values.tolist(), values.is_shared())
    """
    assert run_script(script).strip() == "[0.0, 2.0, 2.0] True"


def test_a_storage_frees_its_end_and_keeps_its_start():
    values = ctorch.ones(1 << 18)
    values.untyped_storage().resize_(4 << 10).resize_(4 << 18)
    values[1 << 10 :] = 1
    assert values.sum() == 1 << 18


def test_the_run_command_gives_the_programs_status():
    script = "import ctorch, torch; print(torch.Tensor is ctorch.Tensor); raise SystemExit(3)"
    done = python("-m", "ctorch", "run", "-c", script, check=False)
    assert (done.returncode, done.stdout.strip()) == (3, "True"), done.stderr
