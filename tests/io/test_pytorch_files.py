"""Files that go to PyTorch and come from it."""

import io
import json
import pickle
import struct
import tarfile
import zipfile
from collections import Counter, OrderedDict
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch
from test_saving import described, pytorch_values, written

import ctorch
from ctorch import nn, serialization
from ctorch.dispatch import ALL_DTYPES

as_pytorch = partial(ctorch.save, format="pytorch")
before_zip = partial(torch.save, _use_new_zipfile_serialization=False)
both_formats = pytest.mark.parametrize("save", [torch.save, before_zip], ids=["zip", "legacy"])

pytestmark = pytest.mark.filterwarnings("ignore:.*TypedStorage is deprecated")


def our_values():
    x = ctorch.arange(24.0).view(1, 2, 3, 4)
    noted, weight = ctorch.ones(2), nn.Parameter(ctorch.ones(1), requires_grad=False)
    noted.note = weight.note = "kept"
    return {
        "dtypes": [x.to(each) for each in ALL_DTYPES],
        "layouts": [x.contiguous(memory_format=ctorch.channels_last), (x + 1)[..., ::2], x[:0]],
        "state": nn.BatchNorm1d(2).state_dict(),
        "tracked": [nn.Parameter(ctorch.ones(1)), ctorch.ones(1, requires_grad=True)],
        "noted": [noted, weight, noted],
        "types": [ctorch.Size([2]), ctorch.half, ctorch.device("cuda:1")],
        "plain": [{1}, b"\xff", b"", Counter("aa"), OrderedDict(a=2**70), "é" * 70_000, 1j, None],
    }


@pytest.mark.parametrize("load", [torch.load, partial(torch.load, mmap=True), ctorch.load])
def test_what_is_written_in_pytorchs_format_comes_back(load, tmp_path):
    value = our_values()
    as_pytorch(value | {"meta": ctorch.ones(2, 3, device="meta")}, tmp_path / "file")
    back = load(tmp_path / "file")
    assert back.pop("meta").is_meta and described(back) == described(value)
    noted, weight, again = back["noted"]
    assert noted is again and noted.note == weight.note == "kept"
    assert back["layouts"][0].stride() == value["layouts"][0].stride()


@pytest.mark.parametrize("protocol", [3, 5])
def test_later_protocols_can_be_asked_for(protocol):
    file = written(our_values(), partial(as_pytorch, pickle_protocol=protocol))
    assert described(torch.load(file, weights_only=False)) == described(our_values())


def test_pytorch_goes_on_training_from_our_state():
    model, theirs = nn.Linear(2, 2), torch.nn.Linear(2, 2)
    optimizers = ctorch.optim.Adam(model.parameters()), torch.optim.Adam(theirs.parameters())

    def step(T, model, optimizer):
        optimizer.zero_grad()
        model(T.ones(2)).square().sum().backward()
        optimizer.step()
        return model.bias.tolist()

    step(ctorch, model, optimizers[0])
    states = torch.load(written([model.state_dict(), optimizers[0].state_dict()], as_pytorch))
    theirs.load_state_dict(states[0])
    optimizers[1].load_state_dict(states[1])
    assert step(torch, theirs, optimizers[1]) == pytest.approx(step(ctorch, model, optimizers[0]))


def test_a_whole_model_survives_pytorchs_format():
    model = nn.TransformerEncoderLayer(2, 1, 2).eval()
    model.table, model.kept = nn.Buffer(ctorch.ones(1), persistent=False), ctorch.Tensor.relu
    back = ctorch.load(written(model, as_pytorch), weights_only=False)
    assert back(ctorch.eye(2)).equal(model(ctorch.eye(2))) and back.kept is model.kept
    assert back.state_dict().keys() == model.state_dict().keys()


def test_an_unknown_format_is_named(tmp_path):
    with pytest.raises(ValueError, match="'ctorch' or 'pytorch', got 'onnx'"):
        ctorch.save(1, tmp_path / "file", format="onnx")


@pytest.mark.parametrize("protocol", [2, 4])
def test_reads_the_format_from_before_1_6(protocol):
    value, file = pytorch_values(), io.BytesIO()
    for each in (value, torch.ones(1)):
        before_zip(each, file, pickle_protocol=protocol)
    file.seek(0)
    back = ctorch.load(file)
    assert described(back) == described(value) and ctorch.load(file).tolist() == [1]
    back["views"][0].zero_()
    assert back["views"][2].tolist() == [[0, 0], [0, 0]]


def early_tar():
    """What PyTorch wrote in 2016 for a parameter and its last row. No release writes it now."""
    dumped = partial(pickle.dumps, protocol=2)
    weight = b"ctorch.nn.parameter\nParameter\n)\x81(X\x01\0\0\x007QNN\x88\x89tb"
    members = {
        "storages": [
            dumped(1) + dumped((1, "cpu", torch.FloatStorage)),
            struct.pack("<q4f", 4, 0, 1, 2, 3) + dumped([(2, 1, 2, 2)]),
        ],
        "tensors": [
            dumped(2) + dumped((7, 1, None)) + struct.pack("<6q", 2, 2, 2, 2, 1, 0),
            dumped((8, 2, None)) + struct.pack("<4q", 1, 2, 1, 0),
        ],
        "pickle": [b"\x80\x02(", weight, b"X\x01\0\0\x008Qt."],
    }
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, parts in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = sum(map(len, parts)), 0.5
            archive.addfile(info, io.BytesIO(b"".join(parts)))
    return file.getvalue()


@pytest.mark.filterwarnings("ignore")
def test_reads_the_earliest_format_as_pytorch_does(tmp_path):
    (path := tmp_path / "early").write_bytes(early_tar())
    weight, row = back = ctorch.load(path)
    assert described(back) == described(torch.load(path, weights_only=False))
    row.zero_()
    assert weight.tolist() == [[0, 1], [0, 0]]


def test_reads_strings_from_python_2():
    content = written(["é"], before_zip).getvalue().replace(b"X\x02\0\0\0\xc3\xa9", b"U\x01\xe9")
    assert ctorch.load(io.BytesIO(content), encoding="latin1") == ["é"]


@both_formats
def test_pytorchs_version_is_a_string(save):
    assert ctorch.load(written([torch.__version__], save)) == [str(torch.__version__)]


@both_formats
def test_a_storage_loads_as_its_values(save):
    x = torch.arange(2.0)
    typed, view = ctorch.load(written([x.storage(), x[1:]], save))
    typed.add_(1)
    assert (typed.tolist(), view.tolist()) == ([1, 2], [2])
    raw = ctorch.load(written(x.untyped_storage(), save))
    assert (raw.dtype, raw.tolist()) == (ctorch.uint8, x.untyped_storage().tolist())


@both_formats
def test_a_dtype_that_ctorch_lacks_is_named(save):
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match="complex32"):
        ctorch.load(written(torch.ones(2, dtype=torch.int32).view(torch.complex32), save))


def test_of_two_archives_in_a_row_the_second_is_not_taken_for_the_first():
    file = written(torch.ones(3), torch.save)
    second = file.seek(0, io.SEEK_END)
    torch.save(torch.zeros(3), file)
    file.seek(0)
    with pytest.raises(RuntimeError, match="several zip archives"):
        ctorch.load(file)
    file.seek(second)
    assert ctorch.load(file).tolist() == [0, 0, 0]


def test_a_compressed_archive_loads():
    file = io.BytesIO()
    with (
        zipfile.ZipFile(written(torch.zeros(1 << 20), torch.save)) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert ctorch.load(io.BytesIO(file.getvalue())).shape == (1 << 20,)


@pytest.mark.filterwarnings("ignore")
def test_every_layer_that_pytorch_pickles_computes_the_same():
    saved = ctorch.load(Path(__file__).with_name("layers_v1.safetensors"), weights_only=False)
    for source, (layer, inputs, outputs) in saved.items():
        if source.startswith("utils."):
            continue
        theirs = eval(f"nn.{source}", {"nn": torch.nn, "T": torch}).train(layer.training)
        theirs.load_state_dict(torch.load(written(layer.state_dict(), as_pytorch)), strict=False)
        back = ctorch.load(written(theirs, torch.save), weights_only=False)
        assert type(back) is type(layer) and back.state_dict().keys() == theirs.state_dict().keys()
        ctorch.testing.assert_close(back(*inputs), outputs, msg=f"{source} differs")


def doubled(module, arguments, output):
    return output * 2


@both_formats
def test_a_whole_model_from_pytorch_trains(save):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2))
    model[2].weight = model[0].weight
    model[0].register_forward_hook(doubled)
    model.lists = torch.nn.Identity()
    model.lists.held = torch.nn.ParameterList([torch.ones(1)])
    model.lists.named = torch.nn.ParameterDict({"a": torch.ones(1)})
    value = {"model": model, "loss": torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2.0]))}
    torch.nn.ModuleDict(value).double()
    back = ctorch.load(written(value, save), weights_only=False)
    for T, each in ((torch, value), (ctorch, back)):
        each["loss"](each["model"](T.eye(2).double()), T.tensor([0, 1])).backward()
    assert back["model"][2].bias.grad.tolist() == pytest.approx(model[2].bias.grad.tolist())
    assert back["model"][2].weight is back["model"][0].weight
    lists = back["model"].lists
    assert [each.item() for each in (*lists.held, *lists.named.values())] == [1, 1]


def test_pytorchs_layers_need_trust():
    file = written(torch.nn.MSELoss(reduction="sum"), torch.save).getvalue()
    with pytest.raises(pickle.UnpicklingError, match=r"safe_globals\(\[ctorch.nn.MSELoss"):
        ctorch.load(io.BytesIO(file))
    with serialization.safe_globals([nn.MSELoss]):
        assert ctorch.load(io.BytesIO(file)).reduction == "sum"


class TheirNet(torch.nn.Module):
    pass


def test_a_module_that_would_behave_differently_is_refused():
    hooked = torch.nn.ReLU()
    hooked.register_full_backward_hook(doubled)
    for module, cause in [(hooked, "_backward_hooks"), (TheirNet(), "built on PyTorch")]:
        with pytest.raises(pickle.UnpicklingError, match=cause):
            ctorch.load(written(module, torch.save), weights_only=False)


def write_index(folder, places):
    (path := folder / "index.json").write_text(json.dumps({"weight_map": places}, indent=2))
    return path


@pytest.mark.parametrize("save", [safetensors.torch.save_file, torch.save])
def test_shards_load_by_their_index(save, tmp_path):
    save({"a": torch.ones(1), "c": torch.ones(3)}, tmp_path / "blob")
    save({"b": torch.ones(2)}, tmp_path / "second")
    (tmp_path / "first").symlink_to("blob")
    index = write_index(tmp_path, {"a": "first", "b": "second", "c": "first"})
    back = ctorch.load(index, map_location="meta")
    assert [(key, len(back[key]), back[key].is_meta) for key in back] == [
        ("a", 1, True),
        ("b", 2, True),
        ("c", 3, True),
    ]


@pytest.mark.parametrize(
    "places, cause",
    [
        ({"a": "absent"}, "shard absent, which is missing"),
        ({"b": "shard"}, "does not hold it"),
        ({"a": "../shard"}, "outside its folder"),
        ({"a": "/shard"}, "outside its folder"),
        ({"a": "index.json"}, "not a ctorch"),
        (None, "no 'weight_map'"),
    ],
)
def test_a_bad_index_is_named(places, cause, tmp_path):
    ctorch.save({"a": ctorch.ones(1)}, tmp_path / "shard")
    with pytest.raises(RuntimeError, match=cause):
        ctorch.load(write_index(tmp_path, places))
