"""Subclasses of the library's own classes, hooks, and the less common namespaces."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import ctorch
import ctorch.distributed as dist
from ctorch import Tensor, nn
from ctorch.autograd import Function
from ctorch.nn.parallel import DistributedDataParallel
from ctorch.utils.hooks import RemovableHandle


class Reverse(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: float) -> Tensor:
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return -ctx.factor * grad, None


class Sign(ctorch.optim.Optimizer):
    def __init__(self, params: Iterable[nn.Parameter], lr: float = 0.1) -> None:
        super().__init__(params, {"lr": lr})

    @ctorch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                self.state[parameter]["seen"] = True
                parameter.add_(parameter.grad.sign(), alpha=-group["lr"])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)


class Halving(ctorch.optim.lr_scheduler.LRScheduler):
    def get_lr(self) -> list[float | Tensor]:
        return [rate * 0.5**self.last_epoch for rate in self.base_lrs]


class CausalConvolution(nn.Conv1d):
    def forward(self, input: Tensor) -> Tensor:
        padded = nn.functional.pad(input, (self.dilation[0] * (self.kernel_size[0] - 1), 0))
        return super().forward(padded)


class Standardized(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight - self.weight.mean(dim=(1, 2, 3), keepdim=True)
        return nn.functional.conv2d(input, weight, self.bias, self.stride, self.padding)


def features(model: nn.Sequential, x: Tensor) -> list[Tensor]:
    kept: list[Tensor] = []

    def keep(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        kept.append(output.detach())

    handles: list[RemovableHandle] = [
        each.register_forward_hook(keep) for each in model[:-1].children()
    ]
    model(x)
    for handle in handles:
        handle.remove()
    return kept


def penalty(critic: nn.Module, x: Tensor) -> Tensor:
    scores = critic(Reverse.apply(x.requires_grad_(True), 0.5))
    (grad,) = ctorch.autograd.grad(scores, x, ctorch.ones_like(scores), create_graph=True)
    return ((grad.norm(2, dim=1) - 1) ** 2).mean()


def in_parallel(model: nn.Module, data: ctorch.utils.data.TensorDataset) -> nn.Module:
    dist.init_process_group(backend="mpi")
    sampler = ctorch.utils.data.distributed.DistributedSampler(data, shuffle=True)
    sampler.set_epoch(0)
    wrapped = DistributedDataParallel(model, find_unused_parameters=True)
    count = ctorch.tensor([len(sampler)])
    dist.all_reduce(count, op=dist.ReduceOp.SUM)
    if dist.get_rank() == 0:
        print(count / dist.get_world_size())
    dist.barrier()
    dist.destroy_process_group()
    return wrapped.module


def main() -> None:
    model = nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)), nn.LeakyReLU(0.2))
    model.append(nn.utils.parametrizations.weight_norm(nn.Linear(4, 1)))
    x = ctorch.from_numpy(np.ones((2, 4), np.float32))
    with ctorch.random.fork_rng(), ctorch.autograd.set_grad_enabled(True):
        penalty(model, x).backward()
    print(ctorch.autograd.gradcheck(ctorch.sin, (x.detach().double().requires_grad_(),)))
    print(ctorch.func.functional_call(model, dict(model.named_parameters()), (x,)).shape)
    print(ctorch.linalg.norm(x, dim=1))
    values, indices = ctorch.empty(0), ctorch.empty(0, dtype=ctorch.long)
    print(ctorch.median(x, 1, out=(values, indices)).values)
    print(ctorch.where(x > 0, x, x, out=ctorch.empty(0)))
    print(sum([x, x]), max(x.sum(), abs(x).mean()), ctorch.linspace(0, x.detach().max(), 3))
    if ctorch.cuda.is_available():
        start = ctorch.cuda.Event(enable_timing=True)
        with ctorch.cuda.stream(ctorch.cuda.Stream()):
            start.record()
        ctorch.cuda.synchronize()
        print(ctorch.cuda.max_memory_allocated() / 2**20, ctorch.cuda.get_device_name(0))
        print(ctorch.cuda.get_device_properties(0).total_memory)
    ctorch.onnx.export(model.eval(), (x,), "model.onnx", input_names=["x"], opset_version=18)
    ctorch.testing.assert_close(features(model, x)[0], model[0](x), rtol=1e-4, atol=1e-4)
