"""SmolLM2-135M's perplexity on a text, with float32, 8-bit and 4-bit weights."""

from __future__ import annotations

import argparse
import copy
import math
import sys
from pathlib import Path

import ctorch
from ctorch.nn import functional as F

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import llama


@ctorch.no_grad()
def perplexity(model: llama.Llama, tokens: ctorch.Tensor) -> float:
    """Over windows of the model's context, each of which starts afresh."""
    total = 0.0
    for window, targets in zip(
        *(x.split(model.context) for x in (tokens[:-1], tokens[1:])), strict=True
    ):
        positions = ctorch.arange(len(window))
        total += F.cross_entropy(
            model(window, positions, positions), targets, reduction="sum"
        ).item()
    return math.exp(total / (len(tokens) - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=argparse.FileType(encoding="utf-8"), help="a file, or -")
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--group-size", type=int, default=64)
    options = parser.parse_args()
    model, tokenizer = llama.pretrained()
    text = " ".join(options.text.read().split())
    tokens = ctorch.tensor(tokenizer.encode(text)[: options.tokens + 1])
    print("bits  weights, MB  perplexity")
    for bits in (32, 8, 4):
        each = (
            model if bits == 32 else ctorch.quantize(copy.deepcopy(model), bits, options.group_size)
        )
        size = sum(x.nbytes for x in set(each.state_dict(keep_vars=True).values()))
        print(f"{bits:4} {size / 1e6:12.0f} {perplexity(each, tokens):11.3f}", flush=True)


if __name__ == "__main__":
    main()
