import os
import re

import pytest
import torch
from support import FASHION_MNIST, ROOT, needs_system, python

import ctorch

EXAMPLES = ROOT / "examples"


def accuracy(*arguments):
    printed = python(EXAMPLES / "digits.py", *arguments).stdout
    return float(re.search(r"held-out images: ([\d.]+)%", printed)[1])


def test_digits():
    assert accuracy() > 92


@needs_system("dataset-fashion-mnist", FASHION_MNIST)
def test_fashion_mnist_after_one_epoch():
    assert accuracy("--data", FASHION_MNIST) > 85


def test_a_folder_without_the_files_is_named(tmp_path):
    done = python(EXAMPLES / "digits.py", "--data", tmp_path, check=False)
    assert (done.returncode, done.stderr) == (1, f"{tmp_path} has no file named train-images*\n")


def test_gradients_across_pytorch():
    assert python(EXAMPLES / "gradients_across_pytorch.py").stdout.endswith("smallest at 1.4616\n")


def test_regression():
    printed = python(EXAMPLES / "regression.py").stdout
    assert printed == "step 0: loss 9.00\nstep 1: loss 3.52\ny = 2.000 x + 1.000\n"


def test_the_classifier_resumes_as_if_it_had_never_stopped(tmp_path):
    def run(name, epochs):
        arguments = [f"--checkpoint={tmp_path / name}", f"--epochs={epochs}"]
        return python(EXAMPLES / "classifier.py", *arguments).stdout.splitlines()

    assert re.fullmatch("epoch 20, update 80: .* accuracy 1.00", run("broken", 20)[-2])
    unbroken = run("unbroken", 25)
    assert run("broken", 25) == ["resuming after epoch 20", *unbroken[-2:]]
    assert unbroken[-1] == "(0.7, 0.4) is class 1"


def numbers(name, *arguments):
    return [
        float(each) for each in re.findall(r"\d+\.\d+", python(EXAMPLES / name, *arguments).stdout)
    ]


def test_recurrent():
    assert numbers("recurrent.py")[0] < 0.01


def test_byte_transformer(tmp_path):
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog. " * 20)
    assert numbers("byte_transformer.py", tmp_path / "text", "--steps=100")[0] < 1


def test_fine_tuning():
    printed = python(EXAMPLES / "fine_tuning.py").stdout
    assert len(re.findall(r"task: accuracy (0\.9|1\.0)", printed)) == 2
    assert "96 frozen" in printed
    assert printed.endswith("the stem is unchanged: True\n")


def test_custom_layer():
    assert python(EXAMPLES / "custom_layer.py").stdout == "learned [3, -2, 5] from 1600 rows\n"


def test_functional():
    trained, untouched = numbers("functional.py")
    assert trained < untouched / 5


def test_recomputation():
    printed = python(EXAMPLES / "recomputation.py").stdout
    plain, recomputed = map(float, re.findall(r"([\d.]+) MB", printed))
    assert recomputed < plain / 2
    assert printed.endswith("same gradients: True\n")


def example_on(framework, name):
    """An example's names, with its import renamed to `framework`."""
    names = {"__name__": name}
    exec((EXAMPLES / f"{name}.py").read_text().replace("ctorch", framework.__name__), names)
    return names


def assert_same_logits(ours, name, build, input):
    theirs = build(example_on(torch, name)).eval()
    theirs.load_state_dict({key: torch.from_dlpack(x) for key, x in ours.state_dict().items()})
    with torch.no_grad(), ctorch.no_grad():
        difference = ours.eval()(input) - ctorch.from_dlpack(theirs(torch.from_dlpack(input)))
    assert difference.abs().max() < 1e-3


PUBLISHED = [
    False,
    pytest.param(
        True,
        marks=pytest.mark.skipif(
            not os.environ.get("CTORCH_TEST_DOWNLOADS"),
            reason="set CTORCH_TEST_DOWNLOADS=1 and install huggingface_hub to fetch 400 MB",
        ),
    ),
]


@pytest.mark.parametrize("published", PUBLISHED)
def test_gpt2_matches_pytorch(published):
    def build(names):
        return names["GPT2"](*([] if published else [100, 16, 24, 3, 2]))

    names = example_on(ctorch, "gpt2")
    model = names["pretrained"]() if published else build(names)
    assert_same_logits(model, "gpt2", build, ctorch.randint(100, (2, 16)))


@pytest.mark.parametrize("published", PUBLISHED)
def test_resnet18_matches_pytorch(published):
    model = example_on(ctorch, "resnet18")["pretrained" if published else "ResNet18"]()
    images = ctorch.randn(1, 3, 96, 96)
    assert_same_logits(model, "resnet18", lambda names: names["ResNet18"](), images)


def test_the_variational_autoencoder_learns():
    printed = python(EXAMPLES / "variational_autoencoder.py").stdout
    assert float(re.findall(r"([\d.]+) nats", printed)[-1]) < 12  # independent pixels give 35


def test_the_spectrogram_model_removes_noise():
    assert numbers("spectrogram.py")[1] > 7  # from 0 dB


def test_the_graph_network_learns():
    assert float(python(EXAMPLES / "graph_network.py").stdout.split()[-1]) > 0.9
