"""Count the launches and bytes of the CUDA plugin's own kernels in a training step, with no GPU.

    gpu_counts.py               gpt2, llama and resnet50 under bfloat16 autocast, compiled
    gpu_counts.py --eager llama   one model, op by op, and the host's time for that

The plugin runs on the tests' emulated driver, which here executes nothing. An array counts once
for each kernel that reads or writes it. cuBLAS and cuDNN are not counted.
"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from full_size import FULL_SIZE, GPU_SCALES

import ctorch

sys.path.append(str(Path(__file__).resolve().parent.parent / "plugins/cuda_cupy/tests"))


def count(name: str, args: argparse.Namespace) -> None:
    from ctorch_cuda_cupy.runtime.counting import counting

    with ctorch.device("cuda"):
        work = FULL_SIZE[name](ctorch, GPU_SCALES[name])
        x = ctorch.zeros(work.input_shape, dtype=ctorch.int64 if work.takes_tokens else None)
        y = ctorch.zeros(x.numel() if work.takes_tokens else len(x), dtype=ctorch.int64)
    optimizer = getattr(ctorch.optim, work.optimizer)(work.model.parameters(), **work.options)

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        with ctorch.autocast("cuda", ctorch.bfloat16):
            loss = ctorch.nn.functional.cross_entropy(work.model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    step(x, y)
    if args.eager:
        with counting() as counts:
            step(x, y)
        times = []
        for _ in range(5):
            start = time.thread_time()
            step(x, y)
            times.append(time.thread_time() - start)
        print(f"{name}: {min(times) * 1e3:.1f} ms on the host, {counts}")
        return
    optimizer.zero_grad()
    ctorch.cuda.empty_cache()
    compiled = ctorch.compile(step, static=True)
    for _ in range(3):
        compiled(x, y)
    text = ctorch.describe(compiled)
    text = text if args.plan else text[text.index("generated kernels") :]
    print(f"{name}: {ctorch.cuda.memory_reserved() / 1e9:.1f} GB reserved, {text}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=["gpt2", "llama", "resnet50"])
    parser.add_argument("--eager", action="store_true")
    parser.add_argument("--plan", action="store_true", help="print the plan's nodes too")
    args = parser.parse_args()
    import cuda_emulator

    cuda_emulator.install(dry=True)
    for name in args.names:
        count(name, args)
        ctorch.cuda.empty_cache()
