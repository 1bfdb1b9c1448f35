"""A supervised training script, as people write them for PyTorch. It is only type-checked."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import ctorch
import ctorch.nn.functional as F
from ctorch import Tensor, nn, optim
from ctorch.optim import Optimizer
from ctorch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler, ReduceLROnPlateau
from ctorch.utils.data import DataLoader, Dataset, Subset, TensorDataset, random_split


class Noise(Dataset[tuple[Tensor, int]]):
    def __len__(self) -> int:
        return 32

    def __getitem__(self, idx: int) -> tuple[Tensor, int]:
        return ctorch.randn(3, 8, 8), idx % 2


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, kernel_size=3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.scale = nn.Parameter(ctorch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.scale * F.relu(self.norm(self.convolution(x)), inplace=True)


class Net(nn.Module):
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", ctorch.zeros(3, 1, 1))
        self.stem = nn.Sequential(OrderedDict(conv=nn.Conv2d(3, 4, 3), act=nn.ReLU()))
        self.blocks = nn.ModuleList([Block(4) for _ in range(2)])
        self.heads = nn.ModuleDict({"class": nn.Linear(4, 2)})
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten(), nn.Dropout(p=0.1))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
                print(module.kernel_size[0] * module.out_channels, module.stride[0])
            elif isinstance(module, nn.BatchNorm2d):
                nn.init.constant_(module.weight, 1)
                module.bias.data.zero_()
            elif isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x - self.mean)
        for block in self.blocks:
            x = block(x)
        return self.heads["class"](self.pool(x))


def train(
    model: nn.Module,
    loader: DataLoader[tuple[Tensor, int]],
    optimizer: Optimizer,
    scheduler: LRScheduler,
    device: ctorch.device,
) -> float:
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    scaler = ctorch.GradScaler("cpu", enabled=False)
    total = 0.0
    model.train()
    for images, labels in loader:
        images, labels = images.to(device, non_blocking=True), labels.to(device)
        optimizer.zero_grad(set_to_none=True)
        with ctorch.autocast(device_type=device.type, dtype=ctorch.bfloat16, enabled=False):
            loss = criterion(model(images), labels)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        scaler.step(optimizer)
        scaler.update()
        total += loss.item()
    scheduler.step()
    print(scheduler.get_last_lr()[0], optimizer.param_groups[0]["lr"], loader.batch_size)
    return total / len(loader)


@ctorch.no_grad()
def accuracy(model: nn.Module, data: TensorDataset) -> float:
    model.eval()
    right = 0.0
    for images, labels in ctorch.utils.data.DataLoader(data, batch_size=8):
        _, predicted = ctorch.max(model(images), 1)
        right += (predicted == labels).sum().item()
    return right / len(data)


def main(path: Path) -> None:
    ctorch.manual_seed(0)
    ctorch.backends.cudnn.benchmark = True
    device = ctorch.device("cuda" if ctorch.cuda.is_available() else "cpu")
    training, rest = random_split(Noise(), [0.75, 0.25], ctorch.Generator().manual_seed(1))
    print(len(rest), Subset(training, range(4))[0])
    loader = DataLoader(training, batch_size=8, shuffle=True, num_workers=0, drop_last=True)
    print(len(iter(DataLoader([1, 2]))), (Noise() + Noise()).datasets)
    model = Net().to(device)
    model.blocks[0].requires_grad_(False)
    groups: list[dict[str, Any]] = [
        {"params": model.stem.parameters(), "lr": 0.1},
        {"params": model.heads.parameters()},
    ]
    optimizer = optim.SGD(groups, lr=0.01, momentum=0.9, weight_decay=5e-4, nesterov=True)
    loss = train(model, loader, optimizer, CosineAnnealingLR(optimizer, T_max=10), device)
    ReduceLROnPlateau(optimizer, mode="min", patience=2).step(loss)
    ctorch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
    saved = ctorch.load(path, map_location=device, weights_only=True)
    print(model.load_state_dict(saved["model"], strict=False).missing_keys)
    optimizer.load_state_dict(saved["optimizer"])
    print(accuracy(model, TensorDataset(ctorch.randn(8, 3, 8, 8), ctorch.zeros(8).long())))
