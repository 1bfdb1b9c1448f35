import torch
import torch.utils.flop_counter

import ctorch
import ctorch.utils.flop_counter


def counts(T):
    nn = T.nn
    model = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.Flatten(), nn.Linear(100, 3))
    counter = T.utils.flop_counter.FlopCounterMode(display=False)
    with counter, T.no_grad():
        model(T.ones(2, 2, 5, 5)) @ T.ones(3, 7)
    forward = {name: sum(each.values()) for name, each in counter.get_flop_counts().items()}
    with counter:
        model(T.ones(2, 2, 5, 5, requires_grad=True) * 2).sum().backward()
    both = {name: sum(each.values()) for name, each in counter.get_flop_counts().items()}
    return forward, both, counter.get_total_flops()


def test_counts_are_pytorchs():
    assert counts(ctorch) == counts(torch)
