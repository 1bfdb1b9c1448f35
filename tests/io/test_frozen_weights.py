"""Checkpoints that keep only a checksum of each frozen weight."""

from io import BytesIO

import pytest

import ctorch
from ctorch import io, nn, optim


def adapted():
    """A large frozen base, which is tied in two places, and a small part that trains."""
    ctorch.manual_seed(0)
    base = nn.Linear(200, 200).requires_grad_(False)
    model = nn.Sequential(base, nn.BatchNorm1d(200), base, nn.Linear(200, 1))
    return model, optim.Adam(model.parameters())


def step(model, optimizer):
    optimizer.zero_grad()
    model(ctorch.randn(4, 200)).square().sum().backward()
    optimizer.step()
    return [each.tolist() for each in model.state_dict().values()]


def test_a_small_checkpoint_resumes_exactly():
    run, twin, file = adapted(), adapted(), BytesIO()
    step(*run)
    io.save_checkpoint(file, io.capture_checkpoint(*run, frozen=False))
    assert file.tell() < 40_000
    expected = step(*run)
    twin[0][0].requires_grad_()
    io.restore_checkpoint(io.load_checkpoint(BytesIO(file.getvalue())), *twin)
    assert step(*twin) == expected and not twin[0][0].weight.requires_grad


def test_another_base_is_refused_and_nothing_changes():
    run, (model, optimizer) = adapted(), adapted()
    step(*run)
    model[0].weight[7, 7] += 1
    model[0].bias.data = model[0].bias.double()
    before = repr(model[3].state_dict())
    with pytest.raises(RuntimeError, match=r"(?s)weight 0.weight has other.*0.bias is float32"):
        io.restore_checkpoint(io.capture_checkpoint(*run, frozen=False), model, optimizer)
    assert repr(model[3].state_dict()) == before


def test_a_weight_that_was_trained_before_it_froze_is_kept():
    model, optimizer = adapted()
    step(model, optimizer)
    model.requires_grad_(False)
    checkpoint = io.capture_checkpoint(model, optimizer, frozen=False)
    assert checkpoint.frozen.keys() == {"0.weight", "0.bias"} and "3.weight" in checkpoint.model


def test_a_full_checkpoint_has_no_key_that_earlier_releases_lack():
    io.save_checkpoint(file := BytesIO(), io.capture_checkpoint(*adapted()))
    assert "frozen" not in ctorch.load(BytesIO(file.getvalue()))
