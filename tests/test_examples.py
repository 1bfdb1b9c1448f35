import re
from pathlib import Path

import pytest
from support import ROOT, python

EXAMPLES = ROOT / "examples"
FASHION = Path("/usr/share/datasets/fashion-mnist")


def accuracy(*arguments):
    printed = python(EXAMPLES / "digits.py", *arguments).stdout
    return float(re.search(r"held-out images: ([\d.]+)%", printed)[1])


def test_digits():
    assert accuracy() > 92


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_after_one_epoch():
    assert accuracy("--data", FASHION) > 85


def test_a_folder_without_the_files_is_named(tmp_path):
    done = python(EXAMPLES / "digits.py", "--data", tmp_path, check=False)
    assert (done.returncode, done.stderr) == (1, f"{tmp_path} has no file named train-images*\n")


def test_gradients_across_pytorch():
    assert python(EXAMPLES / "gradients_across_pytorch.py").stdout.endswith("smallest at 1.4616\n")
