"""Small training runs whose outcomes are known."""

import pytest
import torch

import ctorch
from ctorch import io, nn, optim
from ctorch.nn import functional as F
from ctorch.utils.data import DataLoader, TensorDataset


def fit_line(lr, steps):
    """The loss, gradients and new weights at each step of fitting y = 2x + 1 from zero."""
    x = ctorch.arange(-2.0, 3.0)
    w, b = ctorch.zeros((), requires_grad=True), ctorch.zeros((), requires_grad=True)
    optimizer = optim.SGD([w, b], lr=lr)
    history = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.mse_loss(w * x + b, 2 * x + 1)
        loss.backward()
        optimizer.step()
        history.append([each.item() for each in (loss, w.grad, b.grad, w, b)])
    return history


def test_regression(each_cpu_plugin):
    history = fit_line(0.1, 100)
    assert history[0] == pytest.approx([9, -8, -2, 0.8, 0.2])
    assert history[1][0] == pytest.approx(3.52)
    assert history[-1][3:] == pytest.approx([2, 1])


def test_too_large_a_rate_oscillates_or_diverges(each_cpu_plugin):
    assert [step[3] for step in fit_line(0.5, 4)] == pytest.approx([4, 0, 4, 0], abs=1e-5)
    losses = [step[0] for step in fit_line(0.6, 10)]
    assert losses == sorted(losses) and losses[-1] > 100 * losses[0]


class Run:
    """The 2-8-2 network under Adam 0.03, whose rate halves every `period` updates."""

    def __init__(self, dataset, batch_size, period):
        self.model = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2))
        self.optimizer = optim.Adam(self.model.parameters(), lr=0.03)
        self.scheduler = optim.lr_scheduler.StepLR(self.optimizer, period, 0.5)
        generator = ctorch.Generator().manual_seed(19)
        self.loader = DataLoader(dataset, batch_size, shuffle=True, generator=generator)
        self.parts = {"loader": self.loader, "schedulers": {"rate": self.scheduler}}
        self.rates = []

    def train(self, epochs):
        for _ in epochs:
            for points, labels in self.loader:
                self.rates += self.scheduler.get_last_lr()
                self.optimizer.zero_grad()
                F.cross_entropy(self.model(points), labels).backward()
                self.optimizer.step()
                self.scheduler.step()

    @ctorch.no_grad()
    def metrics(self, dataset):
        """The loss, with each batch weighted by its size, and the accuracy."""
        loss = correct = 0
        for points, labels in DataLoader(dataset, 16):
            scores = self.model(points)
            loss += F.cross_entropy(scores, labels).item() * len(labels)
            correct += (scores.argmax(1) == labels).sum().item()
        return loss / len(dataset), correct / len(dataset)


def test_and_gate():
    points = ctorch.tensor([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
    gate = TensorDataset(points, ctorch.tensor([0, 0, 0, 1]))
    run = Run(gate, 2, 20)
    oracle = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    oracle.load_state_dict({k: torch.tensor(v.tolist()) for k, v in run.model.state_dict().items()})
    first_loss = run.metrics(gate)[0]
    run.train(range(20))
    assert run.rates == [0.03] * 20 + [0.015] * 20
    assert run.metrics(gate)[0] < first_loss

    # From the same weights and batches, PyTorch ends at the same place.
    optimizer, loader = torch.optim.Adam(oracle.parameters()), Run(gate, 2, 20).loader
    for rate, batch in zip(run.rates, (each for _ in range(20) for each in loader), strict=True):
        inputs, labels = (torch.tensor(each.tolist()) for each in batch)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(oracle(inputs), labels).backward()
        optimizer.step()
    expected = oracle(torch.tensor(points.tolist())).flatten().tolist()
    assert run.model(points).flatten().tolist() == pytest.approx(expected, abs=1e-4)


def grid(cells):
    centres = [(2 * cell + 1) / cells - 1 for cell in range(cells)]
    points = ctorch.tensor([[x, y] for x in centres for y in centres])
    return TensorDataset(points, (points.sum(1) > 0.1).long())


@pytest.mark.parametrize("seed", range(3))
def test_full_classifier(seed, tmp_path):
    ctorch.manual_seed(seed)
    training, validation = grid(8), grid(5)
    run, reports = Run(training, 16, 50), []
    assert sum(each.numel() for each in run.model.parameters()) == 42
    for _ in range(4):
        run.train(range(5))
        reports.append(run.metrics(validation))
    assert (len(training), len(validation), run.rates) == (64, 25, [0.03] * 50 + [0.015] * 30)
    loss, accuracy = reports[-1]
    assert accuracy == 1 and 0.01 < loss < 0.15 and loss < reports[0][0]
    points, labels = validation.tensors
    assert loss == pytest.approx(F.cross_entropy(run.model(points), labels).item())
    assert run.model(ctorch.tensor([0.7, 0.4])).softmax(0)[1].item() > 0.999

    checkpoint = io.capture_checkpoint(run.model, run.optimizer, epoch=20, step=80, **run.parts)
    io.save_checkpoint(tmp_path / "run", checkpoint)
    resumed = Run(training, 16, 50)
    progress = io.restore_checkpoint(
        io.load_checkpoint(tmp_path / "run"), resumed.model, resumed.optimizer, **resumed.parts
    )
    assert (progress.epoch, progress.step, resumed.metrics(validation)) == (20, 80, reports[-1])
    for each in (run, resumed):
        each.train(range(progress.epoch, 25))
    assert resumed.metrics(validation) == run.metrics(validation)


def test_micro_batches_weighted_by_their_valid_targets_equal_one_batch():
    points = ctorch.randn(10, 2, dtype=ctorch.float64)
    labels = ctorch.tensor([0, 1, -100, 1, 0, -100, -100, 1, 1, 0])
    results = []
    for batch_size in (10, 3):
        ctorch.manual_seed(1)
        model = nn.Linear(2, 2).double()
        optimizer = optim.AdamW(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            for inputs, targets in DataLoader(TensorDataset(points, labels), batch_size):
                share = (targets != -100).sum().item() / 7
                (F.cross_entropy(model(inputs), targets) * share).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
        results.append([norm.item(), *model.weight.flatten().tolist(), *model.bias.tolist()])
    assert results[0] == pytest.approx(results[1], rel=1e-9)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_float16_follows_float32_after_a_small_gradient(name):
    tables = []
    for T, dtype in (ctorch, ctorch.float16), (torch, torch.float32):
        table = T.ones(2, 3, dtype=dtype, requires_grad=True)
        optimizer = getattr(T.optim, name)([table], 0.01)
        for row in 0, 1, 1:
            optimizer.zero_grad()
            (table[row].sum() * 1e-4).backward()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        tables.append(table.flatten().tolist())
    assert tables[0] == pytest.approx(tables[1], abs=2e-3)
