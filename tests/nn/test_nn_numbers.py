"""Worked examples, with the numbers that they must give."""

import pytest

import ctorch
from ctorch import nn
from ctorch.func import functional_call
from ctorch.nn import functional as F


def mlp():
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2))


def test_fitting_a_line(each_cpu_plugin):
    x = ctorch.arange(-2.0, 3.0).unsqueeze(1)
    line = nn.Linear.from_tensors(ctorch.zeros(1, 1), ctorch.zeros(1))
    optimizer = ctorch.optim.SGD(line.parameters(), lr=0.1)
    history = []
    for _ in range(101):
        optimizer.zero_grad()
        loss = F.mse_loss(line(x), 2 * x + 1)
        loss.backward()
        tensors = (line.weight, line.bias, loss, line.weight.grad, line.bias.grad)
        history.append([each.item() for each in tensors])
        optimizer.step()
    assert history[0] == pytest.approx([0, 0, 9, -8, -2])
    assert history[1][:3] == pytest.approx([0.8, 0.2, 3.52])
    assert history[100][:2] == pytest.approx([2, 1])


def test_scores_zero_and_two(each_cpu_plugin):
    scores = ctorch.tensor([[0.0, 2.0]])
    assert F.softmax(scores, 1)[0].tolist() == pytest.approx([0.1192, 0.8808], abs=5e-5)
    assert scores.argmax().item() == 1
    assert F.cross_entropy(scores, ctorch.tensor([1])).item() == pytest.approx(0.1269, abs=5e-5)


def test_shapes_of_the_small_models():
    assert sum(each.numel() for each in mlp().parameters()) == 42
    assert mlp()(ctorch.ones(16, 2)).shape == (16, 2)
    features = (nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d())
    cnn = nn.Sequential(*features, nn.Flatten(), nn.Linear(8 * 14 * 14, 10))
    assert cnn(ctorch.randn(4, 1, 28, 28)).shape == (4, 10)
    output, state = nn.GRU(6, 12)(ctorch.randn(10, 4, 6))
    assert (output.shape, state.shape) == ((10, 4, 12), (1, 4, 12))
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 128, batch_first=True), 2)
    embedded = nn.Embedding(256, 32)(ctorch.randint(256, (4, 16)))
    assert encoder(embedded, F.causal_mask(16, 16)).shape == (4, 16, 32)


def test_a_scale_layer_called_functionally():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(ctorch.tensor(2.0))

        def forward(self, x):
            return self.weight * x

    layer = Scale()
    assert functional_call(layer, {"weight": ctorch.tensor(5.0)}, ctorch.tensor(3.0)).item() == 15
    assert layer.weight.item() == 2


def test_micro_batches_weighted_by_their_valid_targets_equal_one_batch():
    model, x, y = mlp(), ctorch.randn(6, 2), ctorch.tensor([0, -100, 1, 1, -100, 0])
    whole = ctorch.grad(F.cross_entropy(model(x), y), list(model.parameters()))
    for part, valid in ((slice(2), 1), (slice(2, 6), 3)):
        (F.cross_entropy(model(x[part]), y[part]) * valid / 4).backward()
    for parameter, expected in zip(model.parameters(), whole, strict=True):
        assert ctorch.allclose(parameter.grad, expected, atol=1e-6)
