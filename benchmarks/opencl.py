"""The OpenCL device: its product beside a hand-written kernel, compiled steps, and its start."""

import argparse
import tempfile
import time
from collections.abc import Callable

import numpy as np
import pyopencl as cl
import startup

import ctorch
from ctorch import nn
from ctorch.dispatch import registry
from ctorch.nn import functional as F

# Each work-item keeps 8 rows and 16 columns in vector registers. It takes no other shape or layout.
HAND_TILED = """
kernel void product(global const float *a, global const float *b, global float *c, int n) {
    const int column = get_global_id(0) * 16, row = get_global_id(1) * 8;
    float16 sums[8] = {0};
    for (int k = 0; k < n; ++k) {
        const float16 line = vload16(0, b + k * n + column);
        #pragma unroll
        for (int i = 0; i < 8; ++i) sums[i] += a[(row + i) * n + k] * line;
    }
    #pragma unroll
    for (int i = 0; i < 8; ++i) vstore16(sums[i], 0, c + (row + i) * n + column);
}
"""
BACKEND = registry.backend_for("opencl")


def best_times(runs: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The least seconds that each run takes, with the runs taking turns."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(repeats):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            BACKEND.synchronize(ctorch.device("opencl"))
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def compare_products(size: int, repeats: int) -> None:
    left, right = (ctorch.randn(size, size) for _ in range(2))
    a, b = left.to("opencl"), right.to("opencl")
    buffers = [BACKEND.upload(each.numpy()) for each in (left, right, ctorch.zeros(size, size))]
    kernel = cl.Kernel(cl.Program(BACKEND.context, HAND_TILED).build(), "product")
    kernel.set_args(*buffers, np.int32(size))

    def by_hand(group: tuple[int, int] | None) -> Callable[[], object]:
        grid = size // 16, size // 8
        return lambda: cl.enqueue_nd_range_kernel(BACKEND.queue, kernel, grid, group)

    runs = {
        "generated": lambda: a @ b,
        "by hand, the driver's groups": by_hand(None),
        "by hand, groups of one": by_hand((1, 1)),
    }
    for name, seconds in best_times(runs, repeats).items():
        print(f"{size} x {size} matmul, {name}: {2 * size**3 / seconds / 1e9:.0f} GFLOP/s")
    found = np.empty((size, size), np.float32)
    BACKEND.download(buffers[2], 0, found)
    np.testing.assert_allclose((a @ b).cpu().numpy(), found, atol=1e-3)


def training_step(model: nn.Module, inputs: ctorch.Tensor) -> Callable[[], ctorch.Tensor]:
    model, inputs = model.to("opencl"), inputs.to("opencl")
    labels = ctorch.randint(10, inputs.shape[:1], device="opencl")
    optimizer = ctorch.optim.Adam(model.parameters())

    def step() -> ctorch.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def compare_steps(repeats: int) -> None:
    features = nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    cnn = nn.Sequential(*features, nn.Flatten(), nn.Linear(8 * 14 * 14, 10))
    layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True, norm_first=True)
    transformer = nn.Sequential(layer, nn.Flatten(), nn.Linear(64 * 64, 10))
    steps = {
        "digits CNN": training_step(cnn, ctorch.randn(64, 1, 28, 28)),
        "Transformer layer": training_step(transformer, ctorch.randn(16, 64, 64)),
    }
    for name, step in steps.items():
        best = best_times({"eager": step, "compiled": ctorch.compile(step)}, repeats)
        print(f"{name}:", ", ".join(f"{way} {each * 1e3:.1f} ms" for way, each in best.items()))


def time_first_step() -> None:
    """From the start of Python, first with ctorch's and PoCL's caches empty."""
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm", "warm"):
            seconds, _ = startup.run(startup.FIRST_STEP, cache, "--device", "opencl")
            print(f"the digits example's first step, {state}: {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["matmul", "steps", "start"])
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()
    if options.only in (None, "matmul"):
        compare_products(512, options.repeats)
    if options.only in (None, "steps"):
        compare_steps(options.repeats)
    if options.only in (None, "start"):
        time_first_step()
