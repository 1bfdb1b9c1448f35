"""What `save` and `load` keep, and the files of other programs and of earlier releases."""

import argparse
import gzip
import io
import json
import math
import os
import pickle
import re
import threading
import tracemalloc
import zipfile
from collections import Counter, OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import registered, run_script, toy_plugin

import ctorch
from ctorch import nn, serialization
from ctorch.dispatch import ALL_DTYPES

HERE = Path(__file__).parent
Point = namedtuple("Point", "x y")


def written(value, save=ctorch.save):
    file = io.BytesIO()
    save(value, file)
    file.seek(0)
    return file


def reloaded(value, **options):
    return ctorch.load(written(value), **options)


def described(value):
    """A pytree with every class, dtype and value spelled out, the same for both frameworks."""
    if isinstance(value, ctorch.Tensor | torch.Tensor):
        kind = type(value).__name__, str(value.dtype).rpartition(".")[2], value.requires_grad
        return *kind, tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), [(described(key), described(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, list(map(described, value))
    return value if isinstance(value, set | frozenset) else repr(value).replace("ctorch", "torch")


KEYS = (
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.tuples(st.integers())
)
LEAVES = KEYS | st.floats() | st.frozensets(KEYS) | st.sets(st.integers())
LEAVES |= st.lists(st.integers(-9, 9), max_size=3).map(ctorch.tensor)


@given(
    st.recursive(
        LEAVES,
        lambda inner: st.one_of(
            st.lists(inner),
            st.lists(inner).map(tuple),
            st.dictionaries(KEYS, inner),
            st.dictionaries(st.sampled_from(["a", "a.a", "", "__metadata__"]), inner).map(
                OrderedDict
            ),
        ),
        max_leaves=10,
    )
)
def test_any_pytree_of_plain_values_comes_back(value):
    assert described(reloaded(value)) == described(value)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_every_dtype_and_layout_comes_back(dtype, tmp_path):
    x = (ctorch.arange(24) - 3).view(1, 2, 3, 4).to(dtype)
    last = x.contiguous(memory_format=ctorch.channels_last)
    tensors = [x, last, x.mT, x[0, :, 1:, ::2], x[0, 0, 0].expand(2, 4), x[0, 0, 0, 0], x[:0]]
    ctorch.save(tensors, tmp_path / "any.suffix")
    back = ctorch.load(str(tmp_path / "any.suffix"))
    assert described(back) == described(tensors)
    assert [each.stride() for each in back[:3]] == [each.stride() for each in tensors[:3]]
    for each in tensors:
        assert described(reloaded(each).zero_()) == described(ctorch.zeros_like(each))


def tied_model():
    model = nn.Sequential(OrderedDict(z=nn.Embedding(4, 3), a=nn.Linear(3, 4)))
    model.a.weight = model.z.weight
    return model


def test_a_state_dict_opens_in_the_safetensors_library(tmp_path):
    state = nn.Sequential(nn.Linear(3, 1).bfloat16(), nn.BatchNorm1d(1)).state_dict()
    ctorch.save(state, tmp_path / "weights")
    theirs = safetensors.torch.load_file(tmp_path / "weights")
    assert described([theirs[name] for name in state]) == described(list(state.values()))


def test_a_tied_weight_is_stored_once_and_stays_tied(tmp_path):
    ctorch.save(tied_model().state_dict(), tmp_path / "tied")
    assert safetensors.torch.load_file(tmp_path / "tied").keys() == {"a.weight", "a.bias"}
    back = ctorch.load(tmp_path / "tied")
    assert list(back) == ["z.weight", "a.weight", "a.bias"]
    assert back["z.weight"].data_ptr() == back["a.weight"].data_ptr()


def test_a_whole_model_needs_trust():
    model = tied_model().eval()
    model.a.bias.requires_grad_(False).note = "frozen"
    with pytest.raises(pickle.UnpicklingError, match=r"Sequential.*weights_only=False"):
        reloaded(model)
    with serialization.safe_globals([nn.Sequential, nn.Embedding, nn.Linear]):
        vouched = reloaded(model)
    assert serialization.get_safe_globals() == []
    for back in (vouched, reloaded(model, weights_only=False)):
        assert back.a.weight is back.z.weight and back.a.bias.note == "frozen"
        assert (repr(back), back.training) == (repr(model), False)
        assert described(list(back.parameters())) == described(list(model.parameters()))


def test_objects_keep_what_they_share():
    model, cycle = nn.Linear(2, 2), []
    cycle.append(cycle)
    value = {"model": model, "optimizer": ctorch.optim.Adam(model.parameters()), "bias": model.bias}
    back = reloaded(value | {"cycle": cycle, "point": Point(1, 2)}, weights_only=False)
    assert back["model"].bias is back["bias"] is back["optimizer"].param_groups[0]["params"][1]
    assert back["cycle"][0][0] is back["cycle"][0] and back["point"].y == 2


class Payload:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize("save", [ctorch.save, torch.save])
def test_no_code_runs_unless_asked(save, tmp_path):
    value = {"weights": [1], "payload": Payload(tmp_path / "made")}
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        ctorch.load(written(value, save))
    assert not (tmp_path / "made").exists()
    ctorch.load(written(value, save), weights_only=False)
    assert (tmp_path / "made").exists()


def test_classes_can_be_allowed_for_good():
    serialization.add_safe_globals([(Point, "test_saving.Point"), argparse.Namespace])
    try:
        value = [Point(1, 2), argparse.Namespace(rate=0.1)]
        assert reloaded(value) == ctorch.load(written(value, torch.save)) == value
    finally:
        serialization.clear_safe_globals()


def with_pickle(content, source=None):
    """A PyTorch file whose pickle is `content`, or `content(its own)`."""
    file = io.BytesIO()
    with zipfile.ZipFile(written(source, torch.save)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            member = old.read(name)
            if name.endswith("data.pkl"):
                member = content(member) if callable(content) else content
            new.writestr(name, member, zipfile.ZIP_DEFLATED)
    file.seek(0)
    return file


@pytest.mark.parametrize("target", [b"torch\nfloat32", b"torch\nTensor", b"_codecs\nencode"])
def test_a_file_cannot_change_what_the_process_shares(target):
    sets_a_name = b"\x80\x02c" + target + b"\n}X\x04\x00\x00\x00nameK\x01sb."
    with pytest.raises(pickle.UnpicklingError, match="tries to change"):
        ctorch.load(with_pickle(sets_a_name))


def test_a_file_names_only_what_is_public():
    model = nn.TransformerEncoderLayer(2, 1, 2)
    model.table = nn.Buffer(ctorch.ones(1), persistent=False)
    model.kept = [ctorch.exp, ctorch.Tensor.relu, ctorch.channels_last, ctorch.Size([1])]
    model.register_forward_hook(print)
    optimizer = ctorch.optim.AdamW(model.parameters())
    parts = [
        ctorch.optim.lr_scheduler.StepLR(optimizer, 1),
        ctorch.GradScaler(),
        ctorch.Generator(),
    ]
    content = written([model, *parts]).getvalue()
    pickled = content[8 + int.from_bytes(content[:8], "little") :]
    names = re.findall(rb"ctorch[\w.]*", pickled)
    assert b"ctorch.nn.MultiheadAttention" in names and b"ctorch.optim.AdamW" in names
    assert not [name for name in names if re.search(rb"\._|frontend|dispatch|modules", name)]
    back = ctorch.load(io.BytesIO(content), weights_only=False)[0]
    assert back.kept == model.kept and back.activation is nn.functional.relu
    assert back.state_dict().keys() == model.state_dict().keys()


def test_internal_classes_are_avoided_or_warned_of():
    state = ctorch.func.FunctionalModule(nn.Linear(1, 1)).state()
    assert described(reloaded(state)) == described(tuple(state))
    with pytest.warns(UserWarning, match="Checkpoint is internal.*save_checkpoint"):
        written(ctorch.io.capture_checkpoint(nn.ReLU()))


def test_a_new_hook_does_not_displace_a_loaded_one(tmp_path):
    script = """
        import os, ctorch
        layer = ctorch.load("f", weights_only=False) if os.path.exists("f") else ctorch.nn.Tanh()
        layer.register_forward_pre_hook(print)
        ctorch.save(layer, "f")
        layer(ctorch.ones(1))
    """
    assert [run_script(script, cwd=tmp_path).count("Tanh()") for _ in range(2)] == [1, 2]


def test_a_file_that_takes_a_little_at_a_time_gets_everything():
    class Narrow(io.RawIOBase):
        content = b""

        def write(self, piece):
            self.content += piece[:7]
            return len(piece[:7])

    ctorch.save(ctorch.arange(9), file := Narrow())
    assert ctorch.load(io.BytesIO(file.content)).tolist() == list(range(9))


def test_a_tensor_cannot_reach_outside_its_block():
    longer = with_pickle(lambda own: own.replace(b"K\x07\x85", b"K\x08\x85"), torch.ones(7))
    with pytest.raises(RuntimeError, match="outside its block"):
        ctorch.load(longer)


def test_the_device_is_remembered_and_can_be_mapped():
    with registered(toy_plugin()):
        value = [ctorch.ones(2, device="toy", requires_grad=True), ctorch.ones(1)]
        content = written(value).getvalue()
        for mapping, expected in [
            (None, ["toy:0", "cpu"]),
            ("cpu", ["cpu", "cpu"]),
            (ctorch.device("toy"), ["toy:0", "toy:0"]),
            ({"toy:0": "meta"}, ["meta", "cpu"]),
            (lambda storage, location: storage, ["cpu", "cpu"]),
            (lambda storage, location: None, ["toy:0", "cpu"]),
        ]:
            back = ctorch.load(io.BytesIO(content), map_location=mapping)
            assert [str(each.device) for each in back] == expected
            assert back[0].is_leaf and back[0].requires_grad
    with pytest.raises(RuntimeError, match=r"belongs on toy:0.*map_location='cpu'"):
        ctorch.load(io.BytesIO(content))


def test_file_objects_of_all_kinds(tmp_path):
    for opener in (open, gzip.open):
        path = tmp_path / opener.__module__
        for number in range(2):
            with opener(path, "ab") as file:
                ctorch.save(ctorch.tensor(number), file)
        with opener(path, "rb") as file:
            assert [ctorch.load(file).item() for _ in range(2)] == [0, 1]
            with pytest.raises(RuntimeError, match=r"seek\(0\)"):
                ctorch.load(file)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=ctorch.save, args=([1], tmp_path / "pipe"))
    writer.start()
    assert ctorch.load(io.BytesIO((tmp_path / "pipe").read_bytes())) == [1]
    writer.join()


def test_wrong_arguments_are_named(tmp_path):
    with pytest.raises(RuntimeError, match=r"parent directory .*absent does not exist"):
        ctorch.save(1, tmp_path / "absent" / "file")
    for folder in (tmp_path, f"{tmp_path}/absent/"):
        with pytest.raises(IsADirectoryError, match="add a file name"):
            ctorch.save(1, folder)
    with pytest.raises(TypeError, match="open as text"):
        ctorch.save(1, io.StringIO())
    with pytest.raises(AttributeError, match="expected a path"):
        ctorch.save(tmp_path / "file", {})
    with pytest.raises(FileNotFoundError):
        ctorch.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="pickle_module"):
        ctorch.load(tmp_path, pickle_module=json)


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_no_second_copy_of_the_weights_is_made(tmp_path):
    size, path = 32 << 20, tmp_path / "large"
    layer = nn.Linear(1, 1)
    layer.weight.data = ctorch.arange(size // 4, dtype=ctorch.float32).view(2, -1)
    for value in (layer.weight.T, layer.weight[:, ::2], layer):
        assert peak_bytes(lambda value=value: ctorch.save(value, path)) < size / 4
    assert peak_bytes(lambda: ctorch.load(path, weights_only=False)) < size * 1.25
    assert (ctorch.load(path, weights_only=False).weight == layer.weight).all()
    torch.save(torch.ones(size // 4), path)
    assert peak_bytes(lambda: ctorch.load(path)) < size * 1.25


def pytorch_values():
    x = torch.arange(12.0).view(3, 4)
    noted = torch.ones(2)
    noted.note = "kept"
    return {
        "dtypes": [x.to(getattr(torch, each.name)) for each in ALL_DTYPES],
        "views": (x, x.T, x[1:, ::2], x[0].expand(2, 4), x[2, 3], x[:0]),
        "state": torch.nn.BatchNorm1d(2).state_dict(),
        "tracked": [torch.nn.Parameter(torch.ones(1)), torch.ones(1, requires_grad=True)],
        "noted": noted,
        "plain": [torch.Size([2]), torch.half, torch.device("cuda:1"), {1}, b"\xff", Counter("aa")],
    }


@pytest.mark.parametrize("protocol", [2, 5])
def test_reads_pytorch_files(protocol):
    value = pytorch_values()
    back = ctorch.load(written(value, lambda *both: torch.save(*both, pickle_protocol=protocol)))
    assert described(back) == described(value) and back["noted"].note == "kept"
    back["views"][0].zero_()
    assert back["views"][2].tolist() == [[0, 0], [0, 0]]


def test_reads_pytorch_files_without_checksums_or_values():
    torch.serialization.set_crc32_options(False)
    try:
        file = written([torch.ones(1), torch.ones(2, device="meta")], torch.save)
    finally:
        torch.serialization.set_crc32_options(True)
    ones, shape_only = ctorch.load(file)
    assert (ones.tolist(), shape_only.is_meta, shape_only.shape) == ([1], True, (2,))


def test_reads_other_programs_files_without_them(tmp_path):
    torch.save({"w": torch.ones(2).bfloat16()}, tmp_path / "looks.safetensors")
    safetensors.torch.save_file({"w": torch.ones(2).bfloat16()}, tmp_path / "looks.pt")
    script = """
        import sys, ctorch
        sys.modules["torch"] = sys.modules["safetensors"] = None
        print(ctorch.load("looks.safetensors"), ctorch.load("looks.pt"), sep="\\n")
    """
    expected = "{'w': tensor([1., 1.], dtype=ctorch.bfloat16)}"
    assert run_script(script, cwd=tmp_path).splitlines() == [expected] * 2


def test_reads_foreign_safetensors():
    value = {each.name: torch.arange(3).to(getattr(torch, each.name)) for each in ALL_DTYPES}
    value |= {"empty": torch.ones(0, 2), "scalar": torch.tensor(2.0)}
    back = ctorch.load(io.BytesIO(safetensors.torch.save(value, {"author": "someone"})))
    assert described(sorted(back.items())) == described(sorted(value.items()))


@pytest.mark.filterwarnings("ignore:Sparse .* beta state")
def test_what_cannot_be_read_is_named():
    packed = torch.ones(1, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    with pytest.raises(RuntimeError, match="'w' in a dtype that ctorch lacks"):
        ctorch.load(io.BytesIO(safetensors.torch.save({"w": packed})))
    for value in (torch.ones(2, 2).to_sparse_bsr(1), torch.Generator()):
        with pytest.raises(pickle.UnpicklingError, match="state_dict"):
            ctorch.load(written(value, torch.save), weights_only=False)
    with pytest.raises(RuntimeError, match="starts with b'<!DOCTYPE'"):
        ctorch.load(io.BytesIO(b"<!DOCTYPE html>"))


def every_kind_of_value():
    weight = nn.Parameter(ctorch.arange(6.0).view(2, 3))
    noted = ctorch.ones(1)
    noted.note = "kept"
    return {
        "dtypes": [ctorch.tensor([0, 1, 100]).to(each) for each in ALL_DTYPES],
        "tied": OrderedDict(b=weight, a=weight.detach(), turned=weight.detach().T),
        "numbers": (None, True, 2**70, -0.0, 0.1, math.inf, math.nan, "é"),
        "collections": [{1}, frozenset([(2,)]), Counter([3, 3]), b"\xff", bytearray(1), {0: []}],
        "types": [ctorch.Size([2]), ctorch.half, ctorch.device("cuda:1")],
        "numpy": [np.arange(2, dtype=np.uint32), np.float32(0.5)],
        "objects": [noted, 1j],
    }


def test_format_version_1_stays_readable():
    """The fixture was written once, from these values. Never write it again."""
    back = ctorch.load(HERE / "values_v1.safetensors")
    shape_only = back.pop("meta")
    assert described(back) == described(every_kind_of_value())
    assert back["tied"]["a"].data_ptr() == back["tied"]["b"].data_ptr()
    assert back["tied"]["turned"].stride() == (1, 3) and back["objects"][0].note == "kept"
    assert (shape_only.is_meta, shape_only.shape) == (True, (2, 3))
    assert described(reloaded(every_kind_of_value())) == described(every_kind_of_value())


def test_a_whole_model_from_format_version_1_stays_usable():
    model = ctorch.load(HERE / "model_v1.safetensors", weights_only=False)
    assert model(ctorch.tensor([[1.0, 2.0], [-9.0, 0.0]])).tolist() == [[3], [0]]
