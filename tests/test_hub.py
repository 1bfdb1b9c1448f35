"""Weights from URLs, which here are those of local files."""

import hashlib
import pickle
import zipfile

import pytest
import torch

from ctorch import hub


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    path = tmp_path / "weights.pth"
    torch.save({"w": torch.arange(3)}, path)
    return path.rename(tmp_path / f"net-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth")


def test_weights_are_fetched_once_into_pytorchs_cache(weights):
    assert hub.load_state_dict_from_url(weights.as_uri(), check_hash=True)["w"].tolist() == [
        0,
        1,
        2,
    ]
    weights.unlink()
    for module in (hub, torch.hub):
        assert module.load_state_dict_from_url(weights.as_uri())["w"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", [None, "renamed.pt"])
def test_a_wrong_hash_leaves_no_file(weights, tmp_path, name):
    weights.write_bytes(weights.read_bytes() + b"!")
    with pytest.raises(RuntimeError, match="invalid hash"):
        hub.load_state_dict_from_url(
            weights.as_uri(), tmp_path / "cache", check_hash=True, file_name=name
        )
    assert not list((tmp_path / "cache").iterdir())


def test_zipped_weights_load(weights, tmp_path):
    with zipfile.ZipFile(tmp_path / "net.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(weights, "net.pth")
    assert list(hub.load_state_dict_from_url((tmp_path / "net.zip").as_uri())) == ["w"]


def test_no_code_runs_unasked(weights):
    torch.save({"w": print}, weights)
    with pytest.raises(pickle.UnpicklingError, match="weights_only"):
        hub.load_state_dict_from_url(weights.as_uri())


def test_there_is_no_load_since_pytorchs_fetches_code():
    assert not hasattr(hub, "load")
