"""Fit y = 2x + 1 by gradient descent."""

import ctorch
from ctorch import nn

x = ctorch.arange(-2.0, 3.0).unsqueeze(1)
y = 2 * x + 1
line = nn.Linear.from_tensors(ctorch.zeros(1, 1), ctorch.zeros(1))
optimizer = ctorch.optim.SGD(line.parameters(), lr=0.1)

for step in range(100):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(line(x), y)
    loss.backward()
    optimizer.step()
    if step < 2:
        print(f"step {step}: loss {loss.item():.2f}")
print(f"y = {line.weight.item():.3f} x + {line.bias.item():.3f}")
