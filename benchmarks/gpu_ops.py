"""Large memory-bound ops in bfloat16, forward and backward, which gpu.py times on a GPU."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

SLICES, SLICE_CALLS = 5, 8


def cases(T: ModuleType) -> dict[str, tuple[Any, ...]]:
    """By name: a function, and then what makes each of its arguments."""
    F = T.nn.functional

    def real(*shape: int, layout: Any = T.contiguous_format) -> Callable[[], Any]:
        def make() -> Any:
            values = T.randn(shape, device="cuda").bfloat16()
            return values.contiguous(memory_format=layout).requires_grad_()

        return make

    def below(bound: int, *shape: int) -> Callable[[], Any]:
        return lambda: T.randint(bound, shape, device="cuda")

    wide, rows, feature, last = real(8192, 3072), real(32768, 768), real(768), T.channels_last
    return {
        "add": (T.add, wide, wide),
        "add a row": (T.add, wide, real(3072)),
        "add to float32": (T.add, lambda: wide().detach().float().requires_grad_(), wide),
        "cast": (lambda x: x.float(), wide),
        "transposed copy": (lambda x: x.transpose(1, 2).contiguous(), real(16, 512, 12, 256)),
        "linear with a bias": (F.linear, real(8192, 768), real(3072, 768), real(3072)),
        "gelu": (lambda x: F.gelu(x, approximate="tanh"), wide),
        "sum of columns": (lambda x: x.sum(0), wide),
        "softmax": (lambda x: x.softmax(-1), real(64, 12, 197, 197)),
        "layer norm": (lambda x, w, b: F.layer_norm(x, (768,), w, b), rows, feature, feature),
        "rms norm": (lambda x, w: F.rms_norm(x, (768,), w), rows, feature),
        "group norm": (lambda x: F.group_norm(x, 8), real(32, 128, 64, 64)),
        "batch norm": (
            lambda x: F.batch_norm(x, None, None, training=True),
            real(128, 256, 56, 56, layout=last),
        ),
        "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1), real(128, 64, 112, 112, layout=last)),
        "bilinear": (
            lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
            real(32, 64, 64, 64),
        ),
        "cross-entropy": (F.cross_entropy, real(8192, 50304), below(50304, 8192)),
        "autocast loss": (
            T.autocast("cuda", T.bfloat16)(F.cross_entropy),
            *(real(8192, 50304), below(50304, 8192)),
        ),
        "embedding": (F.embedding, below(50304, 65536), real(50304, 768)),
        "index_add": (
            lambda x, index, source: x.index_add(0, index, source),
            *(real(80000, 64), below(80000, 640000), real(640000, 64)),
        ),
        "gather": (lambda x, index: x.gather(1, index), wide, below(3072, 8192, 256)),
        "topk": (lambda x: x.topk(50)[0], real(64, 50304)),
        "cumsum": (lambda x: x.cumsum(1), wide),
        "masked attention": (
            lambda x, keep: F.scaled_dot_product_attention(x, x, x, keep > 0),
            *(real(32, 8, 512, 64), below(9, 32, 1, 1, 512)),
        ),
        "attention, dropout": (
            lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1, is_causal=True),
            real(8, 12, 1024, 64),
        ),
        "attention, bias": (
            lambda x, bias: F.scaled_dot_product_attention(x, x, x, bias),
            *(real(32, 8, 512, 64), real(1, 8, 512, 512)),
        ),
    }


def milliseconds(T: ModuleType, function: Callable[..., Any], *makers: Callable[[], Any]) -> float:
    """The median time of a call and its gradient. The first slice compiles, and is left out."""
    arguments, times = [make() for make in makers], []
    for _ in range(SLICES):
        start = time.perf_counter()
        for _ in range(SLICE_CALLS):
            result = function(*arguments)
            T.autograd.grad(result, [x for x in arguments if x.requires_grad], result.detach())
        T.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3 / SLICE_CALLS)
    return statistics.median(times[1:])
