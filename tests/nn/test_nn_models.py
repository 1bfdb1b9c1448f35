"""Whole models, written once, train to the same losses in both frameworks."""

import math

import pytest
import torch
from nn_twins import numbers, tokens, twins

import ctorch

# Each builder returns a module whose `losses(seed)` yields (submodule to update, loss) for a batch.


def gpt(T):
    nn, F = T.nn, T.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.packed, self.out = (
                nn.LayerNorm(16),
                nn.Linear(16, 48),
                nn.Linear(16, 16),
            )
            self.mlp = nn.Sequential(
                nn.RMSNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16)
            )

        def forward(self, x):
            parts = self.packed(self.norm(x)).split(16, dim=2)
            q, k, v = (each.view(*x.shape[:2], 4, 4).transpose(1, 2) for each in parts)
            heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(heads.transpose(1, 2).contiguous().view(x.shape))
            return x + self.mlp(x)

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = nn.ModuleDict(
                {"word": nn.Embedding(23, 16), "place": nn.Embedding(9, 16)}
            )
            self.blocks = nn.ModuleList([Block(), Block()])
            self.head = nn.Linear(16, 23, bias=False)
            self.tables.word.weight = self.head.weight

        def losses(self, seed):
            text = tokens(T, 23, 3, 10, seed=seed).to(self.head.weight.device)
            x = self.tables.word(text[:, :-1]) + self.tables.place(T.arange(9, device=text.device))
            for block in self.blocks:
                x = block(x)
            yield self, F.cross_entropy(self.head(x).view(-1, 23), text[:, 1:].reshape(-1))

    return Decoder()


def resnet(T):
    nn = T.nn

    def unit(inputs, outputs, kernel, stride):
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, stride):
            super().__init__()
            width = inputs * stride
            self.first, self.second = unit(inputs, width, 3, stride), unit(width, width, 3, 1)
            self.skip = unit(inputs, width, 1, stride) if stride > 1 else nn.Identity()
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x):
            out = self.second(self.relu(self.first(x)))
            out += self.skip(x)
            return self.relu(out)

    class Network(nn.Sequential):
        def losses(self, seed):
            device = self[-1].weight.device
            x, y = numbers(T, 4, 3, 20, 20, seed=seed), tokens(T, 5, 4, seed=seed)
            yield self, nn.CrossEntropyLoss(label_smoothing=0.1)(self(x.to(device)), y.to(device))

    stem = (unit(3, 8, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5))
    return Network(*stem, Block(8, 1), Block(8, 2), *head)


def unet(T):
    nn, F = T.nn, T.nn.functional

    def stage(inputs, outputs):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
        return nn.Sequential(conv, nn.GroupNorm(2, outputs), nn.SiLU())

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ModuleList([stage(1, 4), stage(4, 8), stage(8, 8)])
            self.up = nn.ModuleList([stage(16, 4), stage(8, 4)])
            self.grow, self.head = nn.ConvTranspose2d(4, 4, 2, 2), nn.Conv2d(4, 3, 1)

        def losses(self, seed):
            device = self.head.weight.device
            fine = self.down[0](numbers(T, 2, 1, 13, 12, seed=seed).to(device))
            middle = self.down[1](F.max_pool2d(fine, 2))
            x = F.interpolate(
                self.down[2](F.avg_pool2d(middle, 2)), scale_factor=2, mode="bilinear"
            )
            x = F.pad(self.grow(self.up[0](T.cat([middle, x], 1))), [0, 0, 0, 1])
            scores = self.head(self.up[1](T.cat([fine, x], 1)))
            yield self, F.cross_entropy(scores, tokens(T, 3, 2, 13, 12, seed=seed).to(device))

    return Network()


def dcgan(T):
    nn = T.nn

    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.generator = nn.Sequential(
                *(nn.ConvTranspose2d(6, 8, 4, bias=False), nn.BatchNorm2d(8), nn.ReLU(True)),
                *(nn.ConvTranspose2d(8, 1, 4, 2, 1, bias=False), nn.Tanh()),
            )
            self.critic = nn.Sequential(
                *(nn.Conv2d(1, 8, 4, 2, 1, bias=False), nn.BatchNorm2d(8), nn.LeakyReLU(0.2, True)),
                *(nn.Conv2d(8, 1, 4, bias=False), nn.Sigmoid(), nn.Flatten(0)),
            )

        def losses(self, seed):
            device, loss = self.critic[0].weight.device, nn.BCELoss()
            real, ones = numbers(T, 5, 1, 8, 8, seed=seed).to(device), T.ones(5, device=device)
            fake = self.generator(numbers(T, 5, 6, 1, 1, seed=seed).to(device))
            fooled = loss(self.critic(fake.detach()), 0 * ones)
            yield self.critic, loss(self.critic(real), ones) + fooled
            yield self.generator, loss(self.critic(fake), ones)

    return Pair()


def lstm_language_model(T):
    nn, F = T.nn, T.nn.functional

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.lstm = nn.Embedding(17, 8, padding_idx=0), nn.LSTM(8, 12, 2)
            self.head, self.carried = nn.Linear(12, 17), None

        def losses(self, seed):
            text = tokens(T, 17, 8, 3, seed=seed).to(self.head.weight.device)
            output, state = self.lstm(self.table(text[:-1]), self.carried)
            self.carried = tuple(each.detach() for each in state)
            logs = F.log_softmax(self.head(output).flatten(0, 1), dim=1)
            yield self, F.nll_loss(logs, text[1:].flatten(), ignore_index=0)

    return Model()


def train(T, model, steps):
    optimizers, history = {}, []
    for step in range(steps):
        for part, loss in model.losses(step % 2):
            if part not in optimizers:
                optimizers[part] = T.optim.SGD(part.parameters(), 0.1, momentum=0.9)
            model.zero_grad()
            loss.backward()
            T.nn.utils.clip_grad_norm_(part.parameters(), 1.0)
            optimizers[part].step()
            history.append(loss.detach())
    return history


each_model = pytest.mark.parametrize("build", [gpt, resnet, unet, dcgan, lstm_language_model])


@each_model
def test_same_losses(build, each_cpu_plugin):
    ours, theirs = twins(build)
    expected = [loss.item() for loss in train(torch, theirs, 6)]
    assert [loss.item() for loss in train(ctorch, ours, 6)] == pytest.approx(expected, rel=2e-5)


@each_model
def test_same_losses_on_an_outside_device(build, toy):
    ours, theirs = twins(build)
    expected = [loss.item() for loss in train(torch, theirs, 2)]
    actual = [loss.item() for loss in train(ctorch, ours.to(toy), 2)]
    assert actual == pytest.approx(expected, rel=2e-5)


@each_model
def test_a_training_step_reads_no_values(build):
    assert all(loss.is_meta for loss in train(ctorch, build(ctorch).to("meta"), 2))


@each_model
def test_autocast_keeps_losses_and_gradients_in_float32(build):
    model, exact = twins(build)
    with ctorch.autocast("cpu"):
        part, loss = next(model.losses(0))
    loss.backward()
    assert loss.dtype is ctorch.float32
    assert math.isclose(loss.item(), next(exact.losses(0))[1].item(), rel_tol=0.02)
    assert {each.grad.dtype for each in part.parameters()} == {ctorch.float32}
