"""Teach a GRU to continue sine waves, carrying its state from one segment to the next."""

import ctorch
from ctorch import nn

ctorch.manual_seed(0)
gru, head = nn.GRU(1, 24), nn.Linear(24, 1)
optimizer = ctorch.optim.Adam([*gru.parameters(), *head.parameters()], lr=0.01)

for _ in range(40):
    phases = ctorch.rand(1, 16, 1) * 2 * ctorch.pi
    waves = (0.4 * ctorch.arange(61.0).view(-1, 1, 1) + phases).sin()  # [time, batch, feature]
    state = None
    for inputs, targets in zip(waves[:-1].split(20), waves[1:].split(20), strict=True):
        outputs, state = gru(inputs, state)
        loss = nn.functional.mse_loss(head(outputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        state = state.detach()  # keep the memory, but end the graph at the segment's edge
print(f"loss {loss.item():.5f}")
