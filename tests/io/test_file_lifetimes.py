"""Files that outlive the release that wrote them, or that pass through other programs."""

import io
import re
from pathlib import Path

import pytest
import safetensors
import safetensors.numpy

import ctorch
from ctorch import nn
from ctorch.io._native import container
from ctorch.linalg import eigh, qr, slogdet, svd

HERE = Path(__file__).parent


def test_every_layer_of_format_version_1_stays_usable():
    """The fixture was written once: by source, each layer with inputs and its outputs for them.

    A layer that gains an attribute needs a default for it on its class. Never write this again.
    """
    saved = ctorch.load(HERE / "layers_v1.safetensors", weights_only=False)
    assert len(saved) > 100
    for source, (layer, inputs, outputs) in saved.items():
        fresh = eval(f"nn.{source}", {"nn": nn, "T": ctorch})
        fresh.load_state_dict(layer.state_dict())
        assert repr(layer) == repr(fresh)
        ctorch.testing.assert_close(layer(*inputs), outputs, msg=f"{source} has changed")
        layer.train()(*inputs)
    listed, named, weights, named_weights = saved["Identity(3, a=1)"][0].containers
    assert type(listed[0]) is type(named.a) is nn.Tanh
    assert weights.append(named_weights["a"])[1].item() == weights[0].item() == 1


def test_saved_layers_name_no_module_of_the_source():
    content = (HERE / "layers_v1.safetensors").read_bytes()
    written = io.BytesIO()
    ctorch.save(ctorch.load(io.BytesIO(content), weights_only=False), written)
    for each in (content, written.getvalue()):
        names = set(re.findall(rb"ctorch\.[\w.]+", each))
        assert b"ctorch.nn.Linear" in names
        assert [name for name in names if re.search(rb"\._|frontend|dispatch|modules", name)] == []


def test_a_generator_is_saved_as_its_documented_state():
    generator, file = ctorch.Generator().manual_seed(5), io.BytesIO()
    ctorch.rand(1, generator=generator)
    ctorch.save(generator, file)
    assert bytes(generator.get_state().tolist()) in file.getvalue()
    twin = ctorch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert ctorch.rand(2, generator=twin).equal(ctorch.rand(2, generator=generator))


def test_what_a_later_release_may_add_asks_for_an_upgrade(tmp_path):
    with (path := tmp_path / "later").open("wb") as file:
        container.write(
            file, {}, '{"value":{"novelty":1},"tensors":[],"entries":[]}', 1, rewind=True
        )
    with pytest.raises(RuntimeError, match=r"'novelty'.*upgrade"):
        ctorch.load(path)
    ctorch.save(ctorch.load(HERE / "checkpoint_v1.safetensors") | {"novelty": 1}, path)
    with pytest.raises(RuntimeError, match=r"'novelty'.*upgrade"):
        ctorch.io.load_checkpoint(path)


def test_a_file_edited_under_its_old_metadata_is_told_the_way_out(tmp_path):
    ctorch.save({"weight": ctorch.ones(2)}, path := tmp_path / "edited")
    with safetensors.safe_open(path, "np") as file:
        metadata, edited = file.metadata(), {"weight": file.get_tensor("weight") * 2}
    safetensors.numpy.save_file(edited, path, metadata)
    with pytest.raises(RuntimeError, match="must drop"):
        ctorch.load(path)
    safetensors.numpy.save_file(edited, path)
    assert ctorch.load(path)["weight"].tolist() == [2, 2]


def test_a_pointer_from_git_lfs_is_named():
    with pytest.raises(RuntimeError, match="git lfs pull"):
        ctorch.load(io.BytesIO(b"version https://git-lfs.github.com/spec/v1\nsize 12\n"))


def test_results_that_format_version_1_named_by_their_modules_stay_readable():
    """The fixture was written once, with these results of an identity matrix in an object."""
    saved = ctorch.load(HERE / "results_v1.safetensors", weights_only=False).results
    x = ctorch.eye(2)
    fresh = [x.max(0), ctorch.aminmax(x), *(f(x) for f in (slogdet, qr, svd, eigh))]
    assert [each._fields for each in saved] == [each._fields for each in fresh]
    assert saved[0].indices.tolist() == [0, 1]
