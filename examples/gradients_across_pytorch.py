"""Train a ctorch tensor through a function that PyTorch computes, with no copy either way."""

from __future__ import annotations

from collections.abc import Callable

import torch

import ctorch


def through_pytorch(
    function: Callable[[torch.Tensor], torch.Tensor], input: ctorch.Tensor
) -> ctorch.Tensor:
    """DLPack shares memory but no graph, so `custom_vjp` joins the two graphs."""

    def forward(ctx, input):
        ctx.save_for_backward(input)  # so that a write to it before backward is noticed
        ctx.leaf = torch.from_dlpack(input.detach()).requires_grad_()
        with torch.enable_grad():
            ctx.output = function(ctx.leaf)
        return ctorch.from_dlpack(ctx.output.detach())

    def backward(ctx, grad):
        (slopes,) = torch.autograd.grad(ctx.output, ctx.leaf, torch.from_dlpack(grad.detach()))
        return ctorch.from_dlpack(slopes)

    return ctorch.custom_vjp([input], forward, backward)


def main() -> None:
    x = ctorch.tensor([3.0], requires_grad=True)
    optimizer = ctorch.optim.SGD([x], lr=0.5)
    for _ in range(100):
        optimizer.zero_grad()
        through_pytorch(torch.lgamma, x).sum().backward()
        optimizer.step()
    print(f"the gamma function is smallest at {x.item():.4f}")


if __name__ == "__main__":
    main()
