"""Classify points in the plane, saving after each epoch. Run it with more epochs to resume."""

import argparse
from pathlib import Path

import ctorch
from ctorch import io, nn
from ctorch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--checkpoint", type=Path, default=Path("classifier.ckpt"))
options = parser.parse_args()


def grid(side):
    """The centres of a grid over [-1, 1] squared, labelled by which side of a line they are on."""
    centres = (ctorch.arange(side) + 0.5) * 2 / side - 1
    points = ctorch.stack(ctorch.meshgrid(centres, centres, indexing="ij"), -1).view(-1, 2)
    return points, (points.sum(1) > 0.1).long()


ctorch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2))
optimizer = ctorch.optim.Adam(model.parameters(), lr=0.03)
scheduler = ctorch.optim.lr_scheduler.StepLR(optimizer, step_size=50, gamma=0.5)
order = ctorch.Generator().manual_seed(1)
loader = DataLoader(TensorDataset(*grid(8)), batch_size=16, shuffle=True, generator=order)
parts = {"loader": loader, "schedulers": {"rate": scheduler}}
held_out, held_out_labels = grid(5)

done = step = 0
if options.checkpoint.exists():
    saved = io.load_checkpoint(options.checkpoint)
    progress = io.restore_checkpoint(saved, model, optimizer, **parts)
    done, step = progress.epoch, progress.step
    print(f"resuming after epoch {done}")

for epoch in range(done + 1, options.epochs + 1):
    for points, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimizer.step()
        scheduler.step()
        step += 1
    checkpoint = io.capture_checkpoint(model, optimizer, epoch=epoch, step=step, **parts)
    io.save_checkpoint(options.checkpoint, checkpoint)
    if epoch % 5 == 0:
        with ctorch.no_grad():
            scores = model(held_out)
        loss = nn.functional.cross_entropy(scores, held_out_labels)
        accuracy = (scores.argmax(1) == held_out_labels).float().mean()
        print(f"epoch {epoch}, update {step}: loss {loss:.6f}, accuracy {accuracy:.2f}")
print("(0.7, 0.4) is class", model(ctorch.tensor([0.7, 0.4])).argmax().item())
