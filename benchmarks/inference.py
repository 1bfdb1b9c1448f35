"""Time compiled inference at batch 1 beside ONNX Runtime and OpenVINO, and check the outputs.

    inference.py            ResNet-50, ViT-B/16 and BERT-base
    inference.py bert       one of them

The peers run ctorch's own export of each model, in float32 and on as many threads. All take turns
in one process, and each one's least time counts. Run nothing else meanwhile.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from full_size import resnet50

import ctorch
from ctorch import nn

TOLERANCE = 1e-3  # of the largest output
CALLS = 3  # in a turn
SETTLE_SECONDS = 0.1  # lets the previous runtime's threads stop spinning


def encoder(norm_first: bool) -> nn.Module:
    layer = nn.TransformerEncoderLayer(
        768, 12, 3072, activation="gelu", batch_first=True, norm_first=norm_first
    )
    return nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)


class ViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.layers = nn.Conv2d(3, 768, 16, 16), encoder(norm_first=True)
        self.token, self.places = (nn.Parameter(ctorch.randn(1, n, 768)) for n in (1, 197))
        self.head = nn.Sequential(nn.LayerNorm(768), nn.Linear(768, 1000))

    def forward(self, image: ctorch.Tensor) -> ctorch.Tensor:
        x = ctorch.cat([self.token, self.patches(image).flatten(2).mT], 1) + self.places
        return self.head(self.layers(x)[:, 0])


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(30522, 768), nn.Parameter(ctorch.randn(128, 768))
        self.norm, self.layers = nn.LayerNorm(768), encoder(norm_first=False)

    def forward(self, tokens: ctorch.Tensor) -> ctorch.Tensor:
        return self.layers(self.norm(self.words(tokens) + self.places))


MODELS: dict[str, Callable[[], tuple[nn.Module, ctorch.Tensor]]] = {
    "resnet50": lambda: (resnet50(ctorch, 1).model, ctorch.randn(1, 3, 224, 224)),
    "vit": lambda: (ViT(), ctorch.randn(1, 3, 224, 224)),
    "bert": lambda: (Bert(), ctorch.randint(30522, (1, 128))),
}


def peers(path: Path, input: np.ndarray) -> dict[str, Callable[[], Any]]:
    os.environ["CI"] = "true"  # or OpenVINO sends telemetry when it is imported
    import onnxruntime
    import openvino

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads = ctorch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return {
        "ONNX Runtime": lambda: session.run(None, {"input": input})[0],
        "OpenVINO": lambda: request.infer([input])[0],
    }


@ctorch.no_grad()
def compare(name: str, rounds: int) -> None:
    model, input = MODELS[name]()
    compiled = ctorch.compile(model.eval(), static=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        ctorch.onnx.export(model, (input,), path, input_names=["input"])
        runtimes = {"ctorch": lambda: compiled(input).numpy(), **peers(path, input.numpy())}
    expected, times = model(input).numpy(), dict.fromkeys(runtimes, np.inf)
    for _ in range(rounds):
        for runtime, run in runtimes.items():
            time.sleep(SETTLE_SECONDS)
            for _ in range(CALLS):
                start = time.perf_counter()
                output = run()
                times[runtime] = min(times[runtime], time.perf_counter() - start)
            np.testing.assert_allclose(output, expected, 0, TOLERANCE * np.abs(expected).max())
    print(f"{name:10}", *(f"{runtime} {1e3 * best:6.1f} ms  " for runtime, best in times.items()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for name in args.names or MODELS:
        compare(name, args.rounds)


if __name__ == "__main__":
    main()
