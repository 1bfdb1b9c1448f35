"""Train a digit classifier, export it as ONNX, and serve it on an NPU (or with --device CPU)."""

import argparse
import asyncio
import sys
from pathlib import Path

from digits import packaged_digits
from tqdm import tqdm

import ctorch
from ctorch import nn
from ctorch.utils.data import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="NPU", help="NPU (the default), GPU or CPU")
parser.add_argument("--output", type=Path, default=Path("digits.onnx"))
options = parser.parse_args()

ctorch.manual_seed(0)
train, test = packaged_digits()
model = nn.Sequential(
    nn.Conv2d(1, 8, 5, stride=2),
    nn.ReLU(),
    nn.Dropout(0.1),
    nn.Flatten(),
    nn.Linear(8 * 12 * 12, 10),
)
optimizer = ctorch.optim.Adam(model.parameters(), lr=3e-3)
for epoch in range(1, 4):
    for images, labels in tqdm(DataLoader(train, batch_size=64, shuffle=True), f"epoch {epoch}/3"):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

images, labels = test.tensors
ctorch.onnx.export(
    model,
    images[:1],
    options.output,
    dynamic_batch=True,
    input_names=["image"],
    output_names=["scores"],
)
print("wrote", options.output)

try:
    served = ctorch.npu.CompiledModel(
        options.output, options.device, "throughput", input_shapes={"image": [1, 1, 28, 28]}
    )
except ctorch.dispatch.DeviceUnavailableError as error:
    sys.exit(str(error))
scores = ctorch.cat(list(served.map(images.split(1))))
print(f"accuracy on {served.device}: {(scores.argmax(1) == labels).float().mean():.1%}")
print(f"largest difference from ctorch: {(scores - model.eval()(images)).abs().max():.1e}")


async def classify(image):
    return (await served.infer_async(image[None])).argmax().item()


async def main():
    print("read", await asyncio.gather(*map(classify, images[:8])), "for", labels[:8].tolist())


asyncio.run(main())
