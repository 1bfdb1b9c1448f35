"""Adapt a trained model to a new task: freeze one layer, and train the others at two rates."""

from collections import OrderedDict

import ctorch
from ctorch import nn

ctorch.manual_seed(0)
points = ctorch.randn(256, 2)
layers = {"stem": nn.Linear(2, 32), "bend": nn.ReLU(), "body": nn.Linear(32, 16), "act": nn.ReLU()}
model = nn.Sequential(OrderedDict(layers, head=nn.Linear(16, 2)))


def train(optimizer, labels):
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimizer.step()
    return (model(points).argmax(1) == labels).float().mean()


right, top = (points > 0).long().unbind(1)
print(f"first task: accuracy {train(ctorch.optim.Adam(model.parameters(), 0.01), right ^ top):.2f}")

model.head = nn.Linear(16, 4)
model.stem.requires_grad_(False)
before = model.stem.weight.clone()
groups = [
    {"params": model.body.parameters(), "lr": 0.003},
    {"params": model.head.parameters(), "lr": 0.03, "weight_decay": 0.0},
]
print(f"second task: accuracy {train(ctorch.optim.AdamW(groups), 2 * right + top):.2f}")
print(ctorch.summary(model))
print("the stem is unchanged:", ctorch.equal(before, model.stem.weight))
