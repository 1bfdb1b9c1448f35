"""A run with every kind of state. As a script, given FROM TO WORKERS, it finishes from a file."""

import math
import random
import sys
from collections import OrderedDict

import ctorch
from ctorch import io, nn, optim
from ctorch.utils.data import DataLoader, PrefetchLoader

EPOCHS = 3


def augmented(indices):
    points = ctorch.tensor([[math.sin(index), math.cos(index)] for index in indices])
    noise = ctorch.randn(points.shape) * random.random()
    return points + noise / 10, ctorch.tensor(indices) % 2


class Run:
    def __init__(self, workers=0):
        layers = OrderedDict(
            inner=nn.Linear(2, 4),
            norm=nn.BatchNorm1d(4),
            dropout=nn.Dropout(0.3),
            outer=nn.Linear(4, 4),
            again=nn.Linear(4, 4),
        )
        self.model = nn.Sequential(layers)
        self.model.again.weight = self.model.outer.weight
        self.optimizer = optim.AdamW(self.model.parameters(), lr=0.05)
        self.noise = ctorch.Generator().manual_seed(7)
        self.scaler = ctorch.GradScaler(growth_interval=2)
        self.by_step = optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 20)
        self.by_epoch = optim.lr_scheduler.StepLR(self.optimizer, 1, 0.5)
        loader = DataLoader(range(16), 4, shuffle=True, collate_fn=augmented, num_workers=workers)
        self.loader = PrefetchLoader(loader, "cpu")
        self.parts = {
            "loader": self.loader,
            "generators": {"noise": self.noise},
            "schedulers": {"by step": self.by_step, "by epoch": self.by_epoch},
            "scaler": self.scaler,
        }

    def capture(self, epoch=0, step=0, **extra):
        progress = {"epoch": epoch, "step": step}
        return io.capture_checkpoint(self.model, self.optimizer, **progress, **self.parts, **extra)

    def restore(self, checkpoint):
        return io.restore_checkpoint(checkpoint, self.model, self.optimizer, **self.parts)

    def train(self, first_epoch=0, step=0):
        """Yields the progress after each update and each epoch."""
        for epoch in range(first_epoch, EPOCHS):
            for points, labels in self.loader:
                step += 1
                self.optimizer.zero_grad()
                with ctorch.autocast("cpu", ctorch.float16):
                    scores = self.model(points + ctorch.randn(2, generator=self.noise) / 10)
                    loss = nn.functional.cross_entropy(scores, labels)
                self.scaler.scale(loss * (math.inf if step in (7, 8) else 0.01)).backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.by_step.step()
                yield epoch, step
            self.by_epoch.step()
            yield epoch + 1, step

    def finish(self, checkpoint):
        progress = self.restore(checkpoint)
        for _ in self.train(progress.epoch, progress.step):
            pass
        return self.capture()


if __name__ == "__main__":
    source, destination, workers = sys.argv[1:]
    io.save_checkpoint(destination, Run(int(workers)).finish(io.load_checkpoint(source)))
