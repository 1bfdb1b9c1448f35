"""Train a small Transformer to predict the next byte of a text file, then let it write."""

import argparse
from pathlib import Path

import ctorch
from ctorch import nn
from ctorch.nn import functional as F


class ByteTransformer(nn.Module):
    def __init__(self, width=64, context=64):
        super().__init__()
        self.context = context
        self.bytes, self.positions = nn.Embedding(256, width), nn.Embedding(context, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width))
        self.head = nn.Linear(width, 256, bias=False)
        self.head.weight = self.bytes.weight  # tied: one parameter, updated once
        for table in (self.bytes, self.positions):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, text):
        hidden = self.bytes(text) + self.positions.weight[: text.shape[1]]
        return self.head(self.encoder(hidden, F.causal_mask(hidden, hidden), is_causal=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    ctorch.manual_seed(0)
    model = ByteTransformer().to(options.device)
    text = ctorch.tensor(list(options.text.read_bytes()))
    if len(text) <= model.context:
        parser.error(f"{options.text} must be longer than {model.context} bytes")
    optimizer = ctorch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(1, options.steps + 1):
        starts = ctorch.randint(len(text) - model.context, (16, 1))
        windows = text[starts + ctorch.arange(model.context + 1)].to(options.device)
        loss = F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step % 100 == 0 or step == options.steps:
            print(f"step {step}: loss {loss.item():.3f}")

    model.eval()
    written = text[None, :8].to(options.device)
    with ctorch.no_grad():
        for _ in range(120):
            chances = model(written[:, -model.context :])[:, -1].softmax(-1)
            written = ctorch.cat([written, ctorch.multinomial(chances, 1)], 1)
    print(bytes(written[0].tolist()).decode(errors="replace"))


if __name__ == "__main__":
    main()
