"""Capturing a run and restoring it: exactly, or not at all."""

import argparse
import itertools
import pickle
import random
from collections import OrderedDict
from io import BytesIO
from pathlib import Path

import pytest
import safetensors.numpy
from resumable_run import Run
from support import python

import ctorch
from ctorch import io, nn, optim
from ctorch.utils.data import DataLoader

HERE = Path(__file__).parent

# Python 3.12 and later warn whenever a process with threads forks.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def bits(checkpoint):
    """Everything in a checkpoint, as bytes."""
    file = BytesIO()
    io.save_checkpoint(file, checkpoint)
    return file.getvalue()


def advanced(steps):
    run = Run()
    *_, progress = itertools.islice(run.train(), steps)
    return run, run.capture(*progress)


def test_a_run_resumed_at_any_point_equals_the_unbroken_one(each_cpu_plugin):
    run = Run()
    checkpoints = [run.capture()] + [run.capture(*progress) for progress in run.train()]
    expected = bits(run.capture())
    assert run.by_step.last_epoch == 10 and run.by_epoch.last_epoch == 3
    for checkpoint in checkpoints:
        assert bits(Run().finish(io.load_checkpoint(BytesIO(bits(checkpoint))))) == expected
    # Going back in the same objects works too, and leaves the checkpoint as it was.
    assert bits(run.finish(checkpoints[7])) == bits(run.finish(checkpoints[7])) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_a_run_resumed_mid_epoch_in_a_new_process_equals_the_unbroken_one(tmp_path, workers):
    run = Run(workers)
    for epoch, step in run.train():
        if step == 5:
            io.save_checkpoint(tmp_path / "middle", run.capture(epoch, step))
    python(HERE / "resumable_run.py", tmp_path / "middle", tmp_path / "end", workers)
    assert (tmp_path / "end").read_bytes() == bits(run.capture())


def test_capturing_does_not_disturb_a_run():
    ends = []
    for captures in (False, True):
        ctorch.manual_seed(0)
        random.seed(0)
        run = Run()
        for _ in run.train():
            if captures:
                run.capture()
        ends.append(bits(run.capture()))
    assert ends[0] == ends[1]


def test_a_checkpoint_from_format_version_1_stays_usable():
    """The fixture was written once, after step 5. Never write it again."""
    run = Run()
    progress = run.restore(io.load_checkpoint(HERE / "checkpoint_v1.safetensors"))
    assert (progress.epoch, progress.step, progress.extra) == (1, 5, {"best": 0.5})
    assert run.optimizer.state[run.model.outer.weight]["step"].item() == 5
    assert (run.scaler.get_scale(), run.by_step.last_epoch) == (262144, 5)
    assert [labels.tolist() for _, labels in run.loader] == [
        [0, 0, 1, 0],
        [1, 0, 0, 1],
        [1, 1, 0, 0],
    ]


def test_a_shared_weight_is_stored_once_under_its_first_path(tmp_path):
    run = Run()
    io.save_checkpoint(tmp_path / "run", io.capture_checkpoint(run.model))
    names = safetensors.numpy.load_file(tmp_path / "run").keys()
    assert "model.again.weight" in names and "model.outer.weight" not in names
    assert {"again.weight", "outer.weight"} <= run.model.state_dict().keys()


def tied(*names):
    model = nn.Sequential(OrderedDict((name, nn.Linear(2, 2, bias=False)) for name in names))
    for layer in model:
        layer.weight = model[0].weight
    return model


@pytest.mark.parametrize("names", ["abc", "c", "cb"])
def test_a_shared_weight_is_found_by_any_of_its_names(names):
    old, new = tied("b", "c"), tied(*names)
    old.b.weight.grad = ctorch.ones(2, 2)
    optimizers = [optim.Adam(each.parameters()) for each in (old, new)]
    optimizers[0].step()
    io.restore_checkpoint(io.capture_checkpoint(old, optimizers[0]), new, optimizers[1])
    assert new.c.weight.tolist() == old.c.weight.tolist()
    assert optimizers[1].state[new.c.weight]["step"].item() == 1


def test_ties_must_be_the_same():
    apart = tied("a", "b")
    apart.b.weight = nn.Parameter(ctorch.ones(2, 2))
    with pytest.raises(RuntimeError, match="are one tensor here, and two"):
        io.restore_checkpoint(io.capture_checkpoint(apart), tied("a", "b"))
    with pytest.raises(RuntimeError, match="are two tensors here, and one"):
        io.restore_checkpoint(io.capture_checkpoint(tied("a", "b")), apart)


def test_slots_are_matched_by_name_and_parameters_outside_the_model_by_order():
    def build(order):
        model, outside = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), ctorch.randn(1)
        params = [*model.parameters(), outside.requires_grad_()]
        return model, optim.Adam(order(params)), params

    (model, optimizer, params), (twin, other, twins) = build(list), build(reversed)
    for param in params:
        param.grad = ctorch.randn(param.shape)
    optimizer.step()
    io.restore_checkpoint(io.capture_checkpoint(model, optimizer), twin, other)
    for old, new in zip(params, twins, strict=True):
        assert repr((old, optimizer.state[old])) == repr((new, other.state[new]))


def test_flags_come_back_and_gradients_go():
    run, _ = advanced(1)
    run.model.dropout.eval()
    run.model.inner.requires_grad_(False)
    checkpoint = run.capture()
    run.model.train().requires_grad_().norm.requires_grad_(False).eval()
    address = run.model.inner.weight.data_ptr()
    run.restore(checkpoint)
    assert [each.training for each in run.model] == [True, True, False, True, True]
    assert [each.requires_grad for each in run.model.parameters()] == [False] * 2 + [True] * 5
    assert {each.grad for each in run.model.parameters()} == {None}
    assert run.model.inner.weight.data_ptr() == address


def test_a_restore_that_does_not_fit_names_every_mismatch_and_changes_nothing():
    _, checkpoint = advanced(2)
    run = Run()
    run.model.inner, run.model.head = nn.Linear(3, 4), nn.Linear(1, 1, bias=False)
    run.model.outer.bias.data = run.model.outer.bias.double()
    del run.model.norm
    run.optimizer = optim.SGD(run.model.parameters())
    run.parts |= {"generators": {"other": run.noise}, "scaler": ctorch.GradScaler(enabled=False)}
    run.parts["schedulers"]["by step"] = run.by_epoch
    run.loader.loader = DataLoader(range(16), 8, shuffle=True)
    before = bits(run.capture())
    with pytest.raises(RuntimeError) as caught:
        run.restore(checkpoint)
    for mismatch in [
        "tensor inner.weight is float32 [4, 2] in the checkpoint and float32 [4, 3] here",
        "tensor outer.bias is float32 [4] in the checkpoint and float64 [4] here",
        "tensor head.weight is not in the checkpoint",
        "tensor norm.running_var is only in the checkpoint",
        "the optimizer is AdamW in the checkpoint and SGD here",
        "group 0's parameter norm.bias is only in the checkpoint",
        "generator noise is only in the checkpoint",
        "scheduler by step is CosineAnnealingLR in the checkpoint and StepLR here",
        "the scaler is enabled in the checkpoint and disabled here",
        "loader: batch_size is 4 in the saved state and 8 here",
    ]:
        assert mismatch in str(caught.value)
    assert bits(run.capture()) == before


def test_parts_that_were_not_captured_are_named():
    run = Run()
    with pytest.raises(RuntimeError, match=r"(?s)no optimizer.*by step.*no scaler.*no loader"):
        run.restore(io.capture_checkpoint(run.model))


def test_a_part_that_refuses_its_state_undoes_the_others():
    _, checkpoint = advanced(2)
    run = Run()
    accept = run.loader.load_state_dict
    run.loader.load_state_dict = lambda state: accept(state) if state["finished"] else 1 / 0
    before = bits(run.capture())
    with pytest.raises(ZeroDivisionError):
        run.restore(checkpoint)
    assert bits(run.capture()) == before


def test_the_weights_alone_can_be_restored():
    run, checkpoint = advanced(2)
    model = Run().model
    io.restore_checkpoint(checkpoint, model)
    assert repr(model.state_dict()) == repr(run.model.state_dict())


def test_another_device_gets_its_weights_state_and_random_stream_back(toy):
    def step():
        optimizer.zero_grad()
        model(ctorch.rand(2, device=toy)).sum().backward()
        optimizer.step()
        return model.weight.tolist()

    model = nn.Linear(2, 2).to(toy)
    optimizer = optim.Adam(model.parameters())
    step()
    checkpoint, expected = io.capture_checkpoint(model, optimizer), step()
    assert checkpoint.model["weight"].is_cpu
    io.restore_checkpoint(checkpoint, model, optimizer)
    assert step() == expected


def test_clone_state_gives_independent_copies():
    model = tied("a", "b")
    live, copies = model.state_dict(), io.clone_state(model)
    tree = io.clone_state({"nested": [model.a.weight]})
    model.a.weight.detach().zero_()
    assert not live["a.weight"].any() and copies["a.weight"].all()
    assert copies["a.weight"] is copies["b.weight"]
    assert tree["nested"][0].all() and not tree["nested"][0].requires_grad


def test_objects_in_a_checkpoint_need_trust(tmp_path):
    extra = argparse.Namespace(rate=0.1)
    io.save_checkpoint(tmp_path / "run", io.capture_checkpoint(nn.ReLU(), extra=extra))
    with pytest.raises(pickle.UnpicklingError, match="Namespace"):
        io.load_checkpoint(tmp_path / "run")
    assert io.load_checkpoint(tmp_path / "run", weights_only=False).extra == extra


def test_wrong_arguments_are_named(tmp_path):
    run = Run()
    ctorch.save(run.model.state_dict(), tmp_path / "weights")
    with pytest.raises(RuntimeError, match=r"read it with ctorch\.load"):
        io.load_checkpoint(tmp_path / "weights")
    with pytest.raises(TypeError, match="capture_checkpoint or load_checkpoint"):
        io.save_checkpoint(run.capture(), tmp_path / "run")
    with pytest.raises(TypeError, match="dict by name"):
        io.capture_checkpoint(run.model, schedulers=[run.by_step])


def test_extra_state_is_restored_as_a_copy():
    class Counting(nn.Module):
        def get_extra_state(self):
            return self.seen

        def set_extra_state(self, state):
            self.seen = state

    model = nn.Sequential(Counting())
    model[0].seen = ["a"]
    checkpoint = io.capture_checkpoint(model)
    for _ in range(2):
        model[0].seen.append("b")
        io.restore_checkpoint(checkpoint, model)
        assert model[0].seen == ["a"]


def test_parts_of_the_wrong_kind_are_named():
    run = Run()
    for parts, way_out in [
        ({"optimizer": [run.optimizer]}, "one Optimizer"),
        ({"loader": iter(run.loader)}, "not its iterator"),
        ({"generators": {"key": ctorch.random.key(0)}}, "ctorch.Generator"),
    ]:
        with pytest.raises(TypeError, match=way_out):
            io.capture_checkpoint(run.model, **parts)
