"""Time and peak memory of SmolLM2-135M through transformers, with ctorch standing in and PyTorch.

It needs `pip install transformers peft` beside both, and downloads the weights. Each side has a
process of its own, and the two take turns. A time is the best of the rounds.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = ("generate", "fine-tune", "lora")
SIDES = ("ctorch", "PyTorch")


def build(task: str, dtype: str) -> Callable[[], object]:
    """One round of `task`: 32 tokens after a prompt of 32, or a step on two rows of 64 tokens."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    if task == "generate":
        prompt = torch.arange(100, 132)[None]
        return lambda: model.generate(prompt, min_new_tokens=32, max_new_tokens=32, do_sample=False)
    if task == "lora":
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
    trained = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, fused=True)  # as Trainer does by default
    batch = torch.arange(100, 228).view(2, 64)

    def step() -> None:
        model(input_ids=batch, labels=batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def serve(side: str, task: str, dtype: str, parent: Connection) -> None:
    """Run a round whenever the parent asks, and send its seconds and the peak megabytes so far."""
    if side == "ctorch":
        import ctorch

        ctorch.stand_in()
    run = build(task, dtype)
    run()
    parent.send("ready")
    while parent.recv():
        start = time.perf_counter()
        run()
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        parent.send((seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)))


def compare(task: str, dtype: str, rounds: int) -> None:
    context, workers = multiprocessing.get_context("spawn"), {}
    for side in SIDES:
        workers[side], theirs = context.Pipe()
        context.Process(target=serve, args=(side, task, dtype, theirs), daemon=True).start()
        theirs.close()
    for worker in workers.values():
        worker.recv()
    seconds, peak = dict.fromkeys(SIDES, float("inf")), {}
    for _ in range(rounds):
        for side, worker in workers.items():
            worker.send(True)
            taken, peak[side] = worker.recv()
            seconds[side] = min(seconds[side], taken)
    for worker in workers.values():
        worker.send(False)
    figures = "  ".join(f"{side} {seconds[side]:.2f} s, {peak[side]:.0f} MiB" for side in SIDES)
    ratios = [f"{each['ctorch'] / each['PyTorch']:.2f}" for each in (seconds, peak)]
    print(f"{task:9} {figures}  time {ratios[0]}, memory {ratios[1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, action="append", help="all of them by default")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for task in options.task or TASKS:
        compare(task, options.dtype, options.rounds)


if __name__ == "__main__":
    main()
