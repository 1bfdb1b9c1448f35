"""A layer of your own, with a parameter, a buffer and a hand-written gradient."""

import ctorch
from ctorch import nn


class RoundThrough(ctorch.autograd.Function):
    """Rounding has no slope to learn from, so the gradient passes as if it had not happened."""

    @staticmethod
    def forward(ctx, input):
        return input.round()

    @staticmethod
    def backward(ctx, grad):
        return grad


class WholeScale(nn.Module):
    """Multiplies each feature by a learned whole number."""

    def __init__(self, features):
        super().__init__()
        self.weight = nn.Parameter(ctorch.zeros(features))
        self.register_buffer("rows_seen", ctorch.tensor(0))

    def forward(self, input):
        if self.training:
            self.rows_seen += len(input)
        return input * RoundThrough.apply(self.weight)


ctorch.manual_seed(0)
layer = WholeScale(3)
optimizer = ctorch.optim.SGD(layer.parameters(), lr=0.2)
for _ in range(50):
    x = ctorch.randn(32, 3)
    optimizer.zero_grad()
    nn.functional.mse_loss(layer(x), x * ctorch.tensor([3, -2, 5])).backward()
    optimizer.step()
print(f"learned {layer.weight.round().int().tolist()} from {layer.rows_seen} rows")
