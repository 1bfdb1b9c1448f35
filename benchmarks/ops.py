"""Time ops of ordinary sizes beside PyTorch, forward and backward, to find any that is slow.

python benchmarks/ops.py [--seconds S] [--plans] [PATTERN ...]
"""

from __future__ import annotations

import argparse
import re
import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

import ctorch

# A case is an expression in `T` (the library), `F` (its functional module) and the OPERANDS.
CASES = {
    # Resampling and pooling.
    "nearest x2": "F.interpolate(images, scale_factor=2)",
    "nearest to size": "F.interpolate(images, (75, 75))",
    "bilinear x2": "F.interpolate(images, scale_factor=2, mode='bilinear')",
    "bilinear, channels-last": "F.interpolate(images_last, scale_factor=2, mode='bilinear')",
    "bicubic": "F.interpolate(photo, (300, 300), mode='bicubic')",
    "antialiased": "F.interpolate(photo, (224, 224), mode='bilinear', antialias=True)",
    "trilinear": "F.interpolate(volumes, scale_factor=2, mode='trilinear')",
    "grid_sample": "F.grid_sample(images, grid, align_corners=False)",
    "pixel_shuffle": "F.pixel_shuffle(images, 2)",
    "adaptive_avg_pool": "F.adaptive_avg_pool2d(images, 6)",
    "adaptive_avg_pool to 1": "F.adaptive_avg_pool2d(images, 1)",
    "adaptive_max_pool": "F.adaptive_max_pool2d(images, 6)",
    "adaptive_avg_pool, even": "F.adaptive_avg_pool2d(images, 7)",
    "adaptive_max_pool to 1": "F.adaptive_max_pool2d(images, 1)",
    "unfold": "F.unfold(images[:2], 3, padding=1)",
    # Gathering, scattering and indexing.
    "gather": "x.gather(1, columns)",
    "gather rows": "x.gather(0, rows[:, None].expand(-1, 1024))",
    "gather, strided": "xt.gather(1, columns)",
    "scatter": "x.scatter(1, shuffles, y)",
    "scatter_add": "x.scatter_add(1, columns, y)",
    "scatter_add rows": "nodes.scatter_add(0, edges[:, None].expand(-1, 64), messages)",
    "scatter_reduce": "x.scatter_reduce(1, columns, y, 'amax')",
    "index_select": "nodes.index_select(0, edges)",
    "index_select columns": "x.index_select(1, columns[0])",
    "index_add": "nodes.index_add(0, edges, messages)",
    "index rows": "nodes[edges]",
    "index pairs": "x[rows[:, None], columns]",
    "index columns": "x[:, columns[0]]",
    "index_put": "nodes.index_put((edges,), messages, accumulate=True)",
    "embedding_bag": "F.embedding_bag(edges.view(-1, 20), nodes)",
    "one_hot": "F.one_hot(rows, 1024)",
    # Scans, sorting and other reductions.
    "cumsum": "x.cumsum(1)",
    "cumsum down": "x.cumsum(0)",
    "cumprod": "(1 + x / 64).cumprod(1)",
    "cummax": "x.cummax(1).values",
    "logcumsumexp": "x.logcumsumexp(1)",
    "topk": "x.topk(8).values",
    "topk of a vocabulary": "vocabulary.topk(50).values",
    "sort": "x.sort(stable=True).values",
    "sort a vocabulary": "vocabulary.sort(descending=True, stable=True).values",
    "argsort, strided": "xt.argsort(stable=True)",
    "median": "x.median(1).values",
    "argmax": "x.argmax(1)",
    "argmax of channels": "images.argmax(1)",
    "max with indices": "x.max(1).values",
    "min, strided": "xt.min(1).values",
    "amax": "x.amax(1)",
    "unique": "edges.unique(return_inverse=True)[1]",
    "var": "x.var(1)",
    "norm": "x.norm(dim=1)",
    "logsumexp": "x.logsumexp(1)",
    "prod": "(1 + x / 64).prod(1)",
    # Activations.
    "elu": "F.elu(x)",
    "gelu, strided": "F.gelu(x[:, :512])",
    "silu, transposed": "F.silu(xt)",
    "softplus": "F.softplus(x)",
    "mish": "F.mish(x)",
    "hardswish": "F.hardswish(x)",
    "leaky_relu": "F.leaky_relu(x)",
    "logsigmoid": "F.logsigmoid(x)",
    "prelu": "F.prelu(images, scales)",
    "glu": "F.glu(x)",
    "softshrink": "F.softshrink(x)",
    "hardshrink": "F.hardshrink(x)",
    "clamp": "x.clamp(-1, 1)",
    "abs": "x.abs()",
    "maximum": "T.maximum(x, y)",
    "pow": "chances ** 1.7",
    "remainder": "x % 1.5",
    "softmax of channels": "images.softmax(1)",
    # Losses.
    "mse_loss": "F.mse_loss(x, target)",
    "l1_loss": "F.l1_loss(x, target)",
    "smooth_l1_loss": "F.smooth_l1_loss(x, target)",
    "huber_loss": "F.huber_loss(x, target)",
    "bce": "F.binary_cross_entropy(chances, target)",
    "bce with logits": "F.binary_cross_entropy_with_logits(x, target)",
    "kl_div": "F.kl_div(x, target, reduction='batchmean')",
    "nll_loss": "F.nll_loss(x, rows)",
    "soft_margin_loss": "F.soft_margin_loss(x, target)",
    "cosine_similarity": "F.cosine_similarity(x, y)",
    "triplet_margin_loss": "F.triplet_margin_loss(x, y, target)",
    # Norms.
    "group_norm": "F.group_norm(images, 8, scales, shifts)",
    "group_norm, channels-last": "F.group_norm(images_last, 8, scales, shifts)",
    "instance_norm": "F.instance_norm(images, weight=scales, bias=shifts)",
    "rms_norm": "F.rms_norm(x, (1024,), y[0])",
    "normalize": "F.normalize(x)",
    # Data movement.
    "cat": "T.cat([x, y], 1)",
    "cat, strided": "T.cat([x[:, 512:], x[:, :512]], 1)",
    "stack": "T.stack([x, y], -1)",
    "pad": "F.pad(images, (1, 1, 1, 1))",
    "pad, reflect": "F.pad(images, (3, 3, 3, 3), 'reflect')",
    "pad, replicate": "F.pad(images, (1, 1, 1, 1), 'replicate')",
    "flip": "images.flip(3)",
    "roll": "images.roll((3, 3), (2, 3))",
    "repeat": "x.repeat(2, 2)",
    "repeat_interleave": "x.repeat_interleave(2, 1)",
    "transposing copy": "x.t().contiguous()",
    "to channels-last": "images.contiguous(memory_format=T.channels_last)",
    "tril": "x.tril()",
    "where": "T.where(mask, x, y)",
    "masked_fill": "x.masked_fill(mask, 0.0)",
    "masked_select": "x[mask]",
    "nonzero": "mask.nonzero()",
}

_rng = np.random.default_rng(0)


def _normal(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, np.float32)


OPERANDS = {
    "x": _normal(512, 1024),
    "y": _normal(512, 1024),
    "xt": _normal(1024, 512).T,
    "chances": _rng.uniform(0.01, 0.99, (512, 1024)).astype(np.float32),
    "target": _rng.random((512, 1024), np.float32),
    "mask": _rng.random((512, 1024)) < 0.5,
    "rows": _rng.integers(512, size=512),
    "columns": _rng.integers(1024, size=(512, 1024)),
    "shuffles": _rng.random((512, 1024)).argsort(1),
    "vocabulary": _normal(1, 50257),
    "nodes": _normal(4000, 64),
    "edges": _rng.integers(4000, size=20000),
    "messages": _normal(20000, 64),
    "images": _normal(8, 32, 56, 56),
    "images_last": _normal(8, 56, 56, 32).transpose(0, 3, 1, 2),
    "photo": _normal(1, 3, 480, 640),
    "volumes": _normal(1, 8, 16, 32, 32),
    "grid": _rng.uniform(-1.1, 1.1, (8, 56, 56, 2)).astype(np.float32),
    "scales": _normal(32),
    "shifts": _normal(32),
}
WITHOUT_GRADIENT = {"target"}
TURNS = 3


def prepared(library: ModuleType, expression: str) -> Callable[[], list[Any]]:
    """Return a function that gives the result of `expression`, and its operands' gradients."""
    code = compile(expression, "<case>", "eval")
    names = {name: library.from_numpy(OPERANDS[name]) for name in code.co_names if name in OPERANDS}
    leaves = [
        tensor.requires_grad_()
        for name, tensor in names.items()
        if tensor.is_floating_point() and name not in WITHOUT_GRADIENT
    ]
    names.update(T=library, F=library.nn.functional)
    sample = eval(code, names)
    if not sample.requires_grad:
        return lambda: [eval(code, names)]
    values = np.random.default_rng(1).standard_normal(tuple(sample.shape), np.float32)
    seed = library.empty_like(sample).copy_(library.from_numpy(np.asarray(values)))

    def run() -> list[Any]:
        result = eval(code, names)
        return [result.detach(), *library.autograd.grad(result, leaves, seed)]

    return run


def check_agreement(name: str, ours: list[Any], theirs: list[Any]) -> None:
    for got, expected in zip(ours, theirs, strict=True):
        got, expected = got.numpy().astype(float), expected.numpy().astype(float)
        # A few gradients lie on a kink, where rounding picks the side.
        if np.mean(abs(got - expected) > 1e-3 * abs(expected).max()) > 1e-4:
            raise SystemExit(f"{name}: the results differ from PyTorch's")


def best_seconds(run: Callable[[], object], budget: float) -> float:
    """Return the shortest time of at least two calls, which go on for `budget` seconds."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < budget:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def ops_run_from_python(run: Callable[[], list[Any]]) -> list[str]:
    """Return the ops of the compiled `run` that are not part of a native call."""
    compiled = ctorch.compile(run)
    for _ in range(3):
        compiled()
    with ctorch.profile(quiet=True) as profile:
        compiled()
    return sorted({row.op for row in profile.rows if row.kernel in ("eager", "cpu_numpy")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions that choose the cases")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to time each case")
    parser.add_argument("--plans", action="store_true", help="list what plans run from Python")
    options = parser.parse_args()
    chosen = [name for name in CASES if re.search("|".join(options.patterns), name)]
    if options.plans:
        for name in chosen:
            print(f"{name:28}", *ops_run_from_python(prepared(ctorch, CASES[name])), flush=True)
        return
    print(f"{'milliseconds':28}{'ctorch':>8}{'PyTorch':>9}{'ratio':>7}")
    ratios = {}
    for name in chosen:
        runs = [prepared(library, CASES[name]) for library in (ctorch, torch)]
        check_agreement(name, *(run() for run in runs))
        # They take turns, so that noise meets both.
        turns = [
            [best_seconds(run, options.seconds / (2 * TURNS)) for run in runs] for _ in range(TURNS)
        ]
        ours, theirs = map(min, zip(*turns, strict=True))
        ratios[name] = ours / theirs
        print(f"{name:28}{ours * 1e3:8.3f}{theirs * 1e3:9.3f}{ratios[name]:7.2f}", flush=True)
    worst = max(ratios, key=ratios.__getitem__)
    print(f"geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}")
    print(f"worst: {worst}, {ratios[worst]:.2f}")


if __name__ == "__main__":
    main()
