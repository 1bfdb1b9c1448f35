"""What the tests of device "cuda" share. They run on a GPU, or under `-p cuda_emulator`."""

import os
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import ctorch
from ctorch import nn
from ctorch.dispatch import registry
from ctorch.nn import functional as F

needs_device = [
    pytest.mark.gpu,
    pytest.mark.skipif(not ctorch.cuda.is_available(), reason="needs a CUDA GPU"),
]
emulator = sys.modules.get("cuda_emulator")
emulated_only = pytest.mark.skipif(emulator is None, reason="looks inside the emulator")
# Most of the tests' time goes into compiling, so unless this is set they take a share of the cases.
EVERYTHING = bool(os.environ.get("CTORCH_TEST_EVERYTHING"))
CPU_ONLY = {"eig", "frexp", "gcd", "geqrf", "nextafter"}  # optional ops, refused by name
TOLERANCE = {ctorch.float16: 4e-3, ctorch.bfloat16: 3e-2, ctorch.float32: 2e-5}


@pytest.fixture(autouse=True)
def seeded_and_on_the_reference():
    """Applies to each file that imports it."""
    ctorch.manual_seed(0)
    with registry.without("cpu_numba"):
        yield


def assert_agrees(found, expected, tolerance=None):
    """Floats may differ by a share of the largest expected value; all else must be equal."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.is_complex():
        found, expected = (ctorch.stack([x.real, x.imag]) for x in (found.cpu(), expected.cpu()))
    if not expected.dtype.is_floating_point:
        assert np.array_equal(found.cpu().numpy(), expected.cpu().numpy())
        return
    tolerance = tolerance or TOLERANCE.get(expected.dtype, 1e-10)
    found, expected = (each.detach().cpu().double().numpy() for each in (found, expected))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def assert_as_on_cpu(function, *inputs):
    """Compare the result, and the gradients of the floating inputs, with the CPU's."""
    outcomes = []
    for device in ("cuda", "cpu"):
        moved = [x.to(device, copy=True).requires_grad_(x.is_floating_point()) for x in inputs]
        with exact():
            result, grads = function(*moved), ()
            if result.requires_grad:
                seed = ctorch.randn(result.shape, generator=ctorch.Generator().manual_seed(1))
                grads = ctorch.grad(result, [x for x in moved if x.requires_grad], seed.to(result))
        outcomes.append([result, *grads])
    for found, expected in zip(*outcomes, strict=True):
        assert_agrees(found, expected)


def exact(**switches):
    """cuDNN without TF32."""
    return ctorch.backends.cudnn.flags(**{"enabled": True, "allow_tf32": False, **switches})


def keep_busy():
    """Queue work that outlasts the next few lines. In the emulator, all work does."""
    if emulator is None:
        square = ctorch.ones(4096, 4096, device="cuda")
        for _ in range(20):
            square @ square


@contextmanager
def no_waits():
    """In the emulator, fail if the host waits for the device."""
    before = emulator and emulator.count("waits")
    yield
    assert before == (emulator and emulator.count("waits"))


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Dropout(0.2), nn.Linear(32, 5))

    def forward(self, x):
        x = self.stem(x)
        return self.head(F.relu(x + self.block(x)))

    def batch(self):
        return ctorch.randn(6, 3, 8, 8), ctorch.randint(5, (6,))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
        self.memory = nn.GRU(16, 8, batch_first=True)
        self.head = nn.Linear(8, 5)

    def forward(self, tokens):
        return self.head(self.memory(self.layer(self.table(tokens)))[0][:, -1])

    def batch(self):
        return ctorch.randint(11, (6, 7)), ctorch.randint(5, (6,))


class Run:
    """A seeded model, its optimizer and its batches on one device."""

    def __init__(self, kind, device, dtype=None):
        ctorch.manual_seed(3)
        self.model, self.device, self.dtype = kind().to(device), device, dtype
        self.batches = [[x.to(device) for x in self.model.batch()] for _ in range(2)]
        self.optimizer = ctorch.optim.AdamW(self.model.parameters(), 0.02, eps=1e-3)
        self.scaler = ctorch.amp.GradScaler(device, 256.0, enabled=dtype is ctorch.float16)
        ctorch.manual_seed(4)

    def step(self, x, y):
        self.optimizer.zero_grad()
        with ctorch.autocast(self.device, self.dtype, enabled=self.dtype is not None):
            loss = F.cross_entropy(self.model(x), y)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss

    def losses(self, count, step=None):
        with exact():
            steps = [(step or self.step)(*self.batches[turn % 2]) for turn in range(count)]
        return ctorch.stack(steps).detach()
