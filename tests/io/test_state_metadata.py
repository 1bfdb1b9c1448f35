"""A layer that converts its older states sees the version of a saved one."""

import io

import pytest

import ctorch


class Versioned(ctorch.nn.Linear):
    _version = 3

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        self.loaded_version = metadata.get("version")
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def reloaded(value, **options):
    file = io.BytesIO()
    ctorch.save(value, file, **options)
    return ctorch.load(io.BytesIO(file.getvalue()))


def through_a_checkpoint(model):
    file = io.BytesIO()
    ctorch.io.save_checkpoint(file, ctorch.io.capture_checkpoint(model))
    ctorch.io.restore_checkpoint(ctorch.io.load_checkpoint(io.BytesIO(file.getvalue())), model)


@pytest.mark.parametrize(
    "copied",
    [
        reloaded,
        ctorch.io.clone_state,
        lambda state: reloaded(state, format="pytorch"),
        lambda state: reloaded([ctorch.nn.ReLU().state_dict(), {"model": state}])[1]["model"],
        lambda state: reloaded([state, ctorch.io.clone_state(state)])[1],
    ],
)
def test_a_copied_state_keeps_its_versions(copied):
    model = ctorch.nn.Sequential(Versioned(1, 1))
    model.load_state_dict(copied(model.state_dict()))
    assert model[0].loaded_version == 3


def test_a_checkpoint_keeps_its_versions():
    model = ctorch.nn.Sequential(Versioned(1, 1))
    through_a_checkpoint(model)
    assert model[0].loaded_version == 3
