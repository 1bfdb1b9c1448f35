"""Models at the size that people train. `scale` is the batch size, or an eighth of it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from workloads import Workload

ADAMW = ("AdamW", {"lr": 1e-5, "weight_decay": 1e-2})
SGD = ("SGD", {"lr": 1e-5, "momentum": 0.9})


def gpt2(T: ModuleType, scale: int) -> Workload:
    """124 million parameters, on 512 tokens a sequence."""
    nn, F, width, heads, vocabulary = T.nn, T.nn.functional, 768, 12, 50304

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
            self.mix, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x: Any) -> Any:
            parts = self.mix(self.first_norm(x)).split(width, dim=2)
            q, k, v = (part.view(*x.shape[:2], heads, -1).transpose(1, 2) for part in parts)
            seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(seen.transpose(1, 2).reshape(x.shape))
            return x + self.down(F.gelu(self.up(self.second_norm(x)), approximate="tanh"))

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(512, width)
            self.blocks = nn.Sequential(*[Block() for _ in range(12)], nn.LayerNorm(width))

        def forward(self, tokens: Any) -> Any:
            x = self.words(tokens) + self.places(T.arange(tokens.shape[1], device=tokens.device))
            return F.linear(self.blocks(x), self.words.weight).flatten(0, 1)

    return Workload(Model(), (scale, 512), vocabulary, *ADAMW, takes_tokens=True)


def llama(T: ModuleType, scale: int) -> Workload:
    """135 million parameters, with rotary positions and grouped queries, written out op by op."""
    nn, F, width, size, vocabulary = T.nn, T.nn.functional, 576, 64, 49152

    class Norm(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Parameter(T.ones(width))

        def forward(self, x: Any) -> Any:
            return self.weight * (x * T.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-5)).to(
                x.dtype
            )

    def turned(x: Any, angles: Any) -> Any:
        left, right = x.chunk(2, dim=-1)
        return (x * angles[0] + T.cat((-right, left), dim=-1) * angles[1]).to(x.dtype)

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first_norm, self.second_norm = Norm(), Norm()
            self.q, self.k, self.v = (nn.Linear(width, n * size, bias=False) for n in (9, 3, 3))
            self.gate, self.up = (nn.Linear(width, 1536, bias=False) for _ in range(2))
            self.out, self.down = (nn.Linear(n, width, bias=False) for n in (width, 1536))

        def forward(self, x: Any, angles: Any) -> Any:
            normal = self.first_norm(x)
            q, k, v = (
                layer(normal).unflatten(2, (-1, size)).transpose(1, 2)
                for layer in (self.q, self.k, self.v)
            )
            q, k = turned(q, angles), turned(k, angles)
            seen = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            x = x + self.out(seen.transpose(1, 2).flatten(2))
            normal = self.second_norm(x)
            return x + self.down(F.silu(self.gate(normal)) * self.up(normal))

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words, self.norm = nn.Embedding(vocabulary, width), Norm()
            self.blocks = nn.ModuleList(Block() for _ in range(30))
            self.head = nn.Linear(width, vocabulary, bias=False)
            self.head.weight = self.words.weight
            self.register_buffer("rates", (1e4 ** -(T.arange(0, size, 2) / size)).repeat(2))

        def forward(self, tokens: Any) -> Any:
            turns = T.arange(tokens.shape[1], device=tokens.device)[:, None] * self.rates
            x, angles = self.words(tokens), (turns.cos(), turns.sin())
            for block in self.blocks:
                x = block(x, angles)
            return self.head(self.norm(x)).flatten(0, 1)

    return Workload(Model(), (scale, 512), vocabulary, *ADAMW, takes_tokens=True)


def resnet50(T: ModuleType, scale: int) -> Workload:
    nn = T.nn

    def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[Any]:
        return [
            nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
            nn.BatchNorm2d(outputs),
        ]

    class Block(nn.Module):
        def __init__(self, inputs: int, narrow: int, stride: int) -> None:
            super().__init__()
            self.body = nn.Sequential(
                *conv_norm(inputs, narrow, 1), nn.ReLU(inplace=True),
                *conv_norm(narrow, narrow, 3, stride), nn.ReLU(inplace=True),
                *conv_norm(narrow, 4 * narrow, 1),
            )  # fmt: skip
            self.skip = nn.Sequential(
                *conv_norm(inputs, 4 * narrow, 1, stride) * (inputs != 4 * narrow)
            )

        def forward(self, x: Any) -> Any:
            result = self.body(x)
            result += self.skip(x)
            return result.relu_()

    layers, inputs = [*conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for narrow, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for index in range(count):
            layers.append(Block(inputs, narrow, 2 if index == 0 and narrow > 64 else 1))
            inputs = 4 * narrow
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))
    return Workload(model, (8 * scale, 3, 224, 224), 1000, *SGD)


def lstm(T: ModuleType, scale: int) -> Workload:
    """A word-level language model of two layers."""
    nn = T.nn

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words, self.head = nn.Embedding(10000, 650), nn.Linear(650, 10000)
            self.memory = nn.LSTM(650, 650, 2, batch_first=True)

        def forward(self, tokens: Any) -> Any:
            return self.head(self.memory(self.words(tokens))[0]).flatten(0, 1)

    return Workload(Model(), (8 * scale, 35), 10000, *SGD, takes_tokens=True)


FULL_SIZE = {build.__name__: build for build in (gpt2, llama, resnet50, lstm)}
GPU_SCALES = {"gpt2": 16, "llama": 8, "resnet50": 16, "lstm": 8}
