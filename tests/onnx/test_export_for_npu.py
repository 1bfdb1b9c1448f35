"""Intel's NPU compiler takes what is exported. Nothing here runs on an NPU.

Run this file for the full sweep, which also has every sample call, on any of the platforms:

    PYTHONPATH=tests python tests/onnx/test_export_for_npu.py 3720 4000 5010
"""

import runpy
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import npu_compiler
import pytest
from support import ROOT, needs_system
from test_export_layers import LAYERS, built
from test_export_samples import CASES

import ctorch
from ctorch import nn
from ctorch.nn import functional as F

pytestmark = [
    needs_system("wine64", "wine"),
    needs_system("gcc-mingw-w64-x86-64-win32", npu_compiler.C_COMPILER),
]


def example(name):
    return runpy.run_path(str(ROOT / f"examples/{name}.py"))


def layers():
    return {f"{at} {entry[0]}": built(*entry) for at, entry in enumerate(LAYERS)}


def models():
    """The examples' networks, and the ops whose plainest ONNX the compiler does not take."""
    rows, index = ctorch.randn(3, 4, 5), ctorch.tensor([0, 2, 0])
    language = nn.Sequential(nn.Embedding(64, 128), nn.Linear(128, 64))
    return {
        "flip": (lambda x: x.flip(0, 2), rows),
        "reflection": (lambda x: F.pad(x, (2, 2), "reflect"), rows),
        "skipping": (lambda x: x.transpose(1, 2)[:, 1:6:2] * 2, ctorch.ones(2, 4, 7, 6)),
        "index_add": (lambda x, at: x.index_add(0, at, x), (rows, index)),
        "index_put": (lambda x, at: x.index_put((at, at), x[0, 0], True), (rows, index)),
        "GRU": (nn.GRU(5, 6, 2, bidirectional=True), rows),
        "4 bits": (ctorch.quantize(language, bits=4, group_size=64), index[None]),
        "byte_transformer": (example("byte_transformer")["ByteTransformer"](), index[None]),
        "gpt2": (example("gpt2")["GPT2"](512, 64, 64, 4, 2), index[None]),
        "resnet18": (example("resnet18")["ResNet18"](), ctorch.ones(1, 3, 64, 64)),
    }


def samples():
    return {
        sample.name: (
            lambda *x, sample=sample: sample.run(ctorch, x),
            tuple(sample.tensors(ctorch, dtype)),
        )
        for sample, dtype in CASES
        if dtype is ctorch.float32
    }


def failures(calls, folder, platform="4000"):
    """The reason for each of `calls`, a model and its arguments by name, that does not compile."""
    names = {folder / f"{at}.onnx": name for at, name in enumerate(calls)}
    for path, name in names.items():
        ctorch.onnx.export(*calls[name], path)
    return {names[path]: why for path, why in npu_compiler.failures(names, platform).items()}


@pytest.mark.parametrize("calls", [layers, models])
def test_the_npu_compiler_takes_the_exports(calls, tmp_path):
    assert failures(calls(), tmp_path) == {}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    exportable = layers() | models()
    for name, call in samples().items():
        with suppress(ctorch.onnx.ExportError):
            ctorch.onnx.export(*call)
            exportable[name] = call
    for platform in sys.argv[1:] or npu_compiler.PLATFORMS:
        with tempfile.TemporaryDirectory() as folder:
            found = failures(exportable, Path(folder), platform)
        print(f"{platform}: {len(exportable) - len(found)} of {len(exportable)} compiled")
        for name, why in found.items():
            print(f"  {name}: {why[-300:]}")
