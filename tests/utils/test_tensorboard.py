"""TensorBoard must read the same from ctorch's logs as from PyTorch's."""

import io

import numpy as np
import pytest
import torch
import torch.utils.tensorboard
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import ctorch
import ctorch.utils.tensorboard

VALUES = np.random.default_rng(0).uniform(0, 1, (10, 1, 4, 4)).astype(np.float32)


def logged(T, folder):
    x = T.tensor(VALUES, requires_grad=True)
    with T.utils.tensorboard.SummaryWriter(folder) as writer:
        writer.add_scalar("loss", x.max().bfloat16(), T.tensor(3), walltime=1)
        writer.add_scalars("a/b", {"train": 0.5}, 2, walltime=1)
        writer.add_hparams({"lr": 0.1, "kind": "sgd"}, {"best": 2}, run_name="trial")
        writer.add_histogram("spread", x - 0.5, walltime=1)
        writer.add_images("batch", x)
        writer.add_audio("sound", x.flatten(), walltime=1)
        writer.add_text("note", "naïve")
        writer.add_pr_curve("curve", x.flatten().flip(0) > 0.5, x.flatten())
        writer.add_embedding(x.flatten(1), list("abcdefghij"), x.detach())
    log = EventAccumulator(str(folder)).Reload()
    return {
        "loss": log.Scalars("loss"),
        "train": EventAccumulator(str(folder / "a_b_train")).Reload().Scalars("a/b"),
        "best": EventAccumulator(str(folder / "trial")).Reload().Scalars("best")[0].value,
        "spread": log.Histograms("spread")[0].histogram_value.bucket,
        "batch": np.array(Image.open(io.BytesIO(log.Images("batch")[0].encoded_image_string))),
        "sound": log.Audio("sound"),
        "note": make_ndarray(log.Tensors("note/text_summary")[0].tensor_proto),
        "curve": make_ndarray(log.Tensors("curve")[0].tensor_proto),
        "rows": np.loadtxt(folder / "00000/default/tensors.tsv", np.float32),
        "labels": (folder / "00000/default/metadata.tsv").read_text(),
        "projector": sorted((folder / "projector_config.pbtxt").read_text().split()),
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_logs_are_pytorchs(tmp_path):
    np.testing.assert_equal(logged(ctorch, tmp_path / "ours"), logged(torch, tmp_path / "theirs"))


def test_a_graph_links_the_ops_and_leaves_the_model_as_it_was(tmp_path):
    model = ctorch.nn.Sequential(ctorch.nn.Linear(2, 3), ctorch.nn.ReLU())
    with ctorch.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        writer.add_graph(model, ctorch.ones(4, 2))
    nodes = EventAccumulator(str(tmp_path)).Reload().Graph().node
    assert [node.op for node in nodes] == ["input", "linear", "relu", "output"]
    assert nodes[2].input == ["Sequential/0/linear_1"]
    assert model.training and not model._forward_hooks
