"""At batch 1, heavy kernels have work for 16 and 64 threads, and give the same bits on them."""

from functools import partial

import numpy as np
import pytest
from numba_support import threads

import ctorch
from ctorch import nn
from ctorch.nn import functional as F
from ctorch_cpu_numba.codegen import compiler, tasks
from ctorch_cpu_numba.kernels.layers import attention, recurrence
from ctorch_cpu_numba.plans.tape import Tape
from ctorch_cpu_numba.runtime import launcher, pool, recorder
from ctorch_cpu_numba.runtime.layout import Job

BRIEF_CYCLES = 125_000  # A task of about 40 microseconds need not be cut further.


def conv(stride=1, groups=1, layout=ctorch.contiguous_format):
    def convolve(x, weight):
        padding = weight.shape[-1] // 2 * (weight.shape[-1] % 2)
        x = x.contiguous(memory_format=layout)
        return F.conv2d(x, weight, None, stride, padding, 1, groups)

    return convolve


def attend(is_causal):
    return partial(F.scaled_dot_product_attention, is_causal=is_causal)


def masked(query, key, value):
    mask = ctorch.arange(query.shape[2])[:, None] % 7 != ctorch.arange(key.shape[2]) % 5
    return F.scaled_dot_product_attention(query, key, value, mask)


def recur(kind, **settings):
    return lambda x: kind(x.shape[2], x.shape[2], **settings)(x)[0]


def loss(logits):
    return F.cross_entropy(logits, ctorch.zeros(len(logits), dtype=ctorch.int64))


def batch_norm(x):
    return F.batch_norm(x, None, None, training=True)


def layer_norm(x, weight):
    return F.layer_norm(x, weight.shape, weight)


def optimize(kind):
    def step(x):
        x.grad = x.detach().clone()
        kind([x], 0.1).step()
        return x.clone()

    return step


# Each case is a function and the shapes of its arguments, as in models of about 100M parameters.
FULL_SIZE = {
    "linear": (F.linear, (128, 768), (768, 768), (768,)),
    "wide linear": (F.linear, (512, 768), (8192, 768)),
    "deep linear": (F.linear, (128, 3072), (768, 3072)),
    "one token": (F.linear, (1, 768), (3072, 768)),
    "batched product": (ctorch.matmul, (12, 512, 64), (12, 64, 512)),
    "stem": (conv(2), (1, 3, 224, 224), (64, 3, 7, 7)),
    "patches": (conv(16), (1, 3, 224, 224), (768, 3, 16, 16)),
    "depthwise": (conv(1, 96), (1, 96, 112, 112), (96, 1, 3, 3)),
    **{
        f"{size}x{size} of stride {stride} on {side}, {layout}": (
            conv(stride, layout=layout),
            (1, channels, side, side),
            (channels, channels, size, size),
        )
        for channels, side in [(64, 56), (128, 28), (256, 14), (512, 7)]
        for size, stride in [(1, 1), (3, 1), (3, 2)]
        for layout in [ctorch.contiguous_format, ctorch.channels_last]
    },
    "attention": (attend(False), *[(1, 12, 197, 64)] * 3),
    "causal attention": (attend(True), *[(1, 9, 512, 64)] * 3),
    "one head": (attend(False), *[(1, 1, 2048, 64)] * 3),
    "lstm": (recur(nn.LSTM), (4, 1, 1024)),
    "gru": (recur(nn.GRU), (4, 8, 650)),
    "layer norm": (layer_norm, (1, 512, 2048), (2048,)),
    "batch norm": (batch_norm, (1, 64, 112, 112)),
    "group norm": (partial(F.group_norm, num_groups=8), (1, 128, 128, 128)),
    "softmax": (partial(F.softmax, dim=-1), (12, 512, 512)),
    "cross entropy": (loss, (128, 50304)),
    "embedding": (lambda table: F.embedding(ctorch.arange(512), table), (50304, 768)),
    "sgd": (optimize(ctorch.optim.SGD), (3072, 768)),
    "adam": (optimize(ctorch.optim.AdamW), (3072, 768)),
}
SMALL = {
    "linear": (F.linear, (150, 300), (330, 300), (330,)),
    "1x1": (conv(), (1, 150, 14, 14), (140, 150, 1, 1)),
    "3x3": (conv(), (1, 64, 28, 28), (70, 64, 3, 3)),
    "strided": (conv(2), (1, 64, 28, 28), (70, 64, 3, 3)),
    "causal attention": (attend(True), *[(1, 2, 150, 24)] * 3),
    "more keys than queries": (attend(True), (1, 1, 70, 24), *[(1, 1, 200, 24)] * 2),
    "more queries than keys": (attend(True), (1, 1, 200, 24), *[(1, 1, 70, 24)] * 2),
    "masked attention": (masked, (1, 2, 100, 24), *[(1, 2, 150, 24)] * 2),
    "lstm": (recur(nn.LSTM, bidirectional=True), (3, 1, 90)),
    "gru": (recur(nn.GRU), (3, 21, 300)),
    "layer norm": (layer_norm, (1, 200, 300), (300,)),
    "batch norm": (batch_norm, (1, 20, 56, 56)),
    "cross entropy": (loss, (100, 3000)),
    "adam": (optimize(ctorch.optim.AdamW), (300, 1000)),
}


def differentiate(make, function, *shapes):
    """The result of `function`, and the gradient of each argument."""
    arguments = [make(shape).requires_grad_() for shape in shapes]
    result = function(*arguments)
    return result, *ctorch.autograd.grad(result, arguments, make(result.shape))


@pytest.fixture
def launched(monkeypatch):
    """The name, tasks and cycles of each launch. Nothing is compiled, and nothing runs."""
    ctorch.ones(1)  # Loading the plugins sets the number of threads.
    launches, bind = [], tasks.Staged.bind

    def noting(staged, *constants, effort, **sizes):
        job = bind(staged, *constants, effort=effort, **sizes)
        return lambda *_: launches.append((staged._stage.__name__, job[Job.TASKS], effort.cycles))

    monkeypatch.setattr(tasks.Staged, "bind", noting)
    monkeypatch.setattr(compiler, "load", lambda *_: 0)
    monkeypatch.setattr(pool, "entry", lambda: (0, 0))
    monkeypatch.setattr(launcher, "bind", lambda job: job)
    with recorder.recording(Tape()):  # so that checks of the data pass
        yield launches


@pytest.mark.parametrize("count", [16, 64])
@pytest.mark.parametrize("name", FULL_SIZE)
def test_most_threads_have_a_task(launched, name, count):
    with threads(count):
        differentiate(ctorch.empty, *FULL_SIZE[name])
    assert launched
    assert not {
        (kernel, int(tasks), int(cycles / tasks))
        for kernel, tasks, cycles in launched
        if tasks <= count / 2 and cycles / tasks > BRIEF_CYCLES
    }


@pytest.mark.parametrize("name", SMALL)
def test_results_do_not_depend_on_the_threads(monkeypatch, name):
    monkeypatch.setattr(attention, "LEAST_APART_CYCLES", 0)
    monkeypatch.setattr(recurrence, "LEAST_SHARED_BYTES", 0)
    results = []
    for count in 1, 16, 64:
        ctorch.manual_seed(0)
        with threads(count):
            results.append(differentiate(ctorch.randn, *SMALL[name]))
    for alone, *shared in zip(*results, strict=True):
        assert alone.isfinite().all() and alone.any()
        for each in shared:
            np.testing.assert_array_equal(each.detach().numpy(), alone.detach().numpy())
