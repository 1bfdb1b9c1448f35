"""Training with explicit state: weights, buffers, moments and randomness all pass by value."""

import ctorch
from ctorch import nn, random
from ctorch.optim.functional import adam

ctorch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Dropout(0.05), nn.Linear(32, 1))
pure = ctorch.func.FunctionalModule(model)
parameters, buffers = pure.state()
moments = dict.fromkeys(parameters)
x = ctorch.linspace(-2, 2, 64).unsqueeze(1)


def error(model):
    return nn.functional.mse_loss(model(x), x * x)


for step in range(300):
    loss, buffers = pure.call((parameters, buffers), random.fold_in(random.key(0), step), error)
    for name, grad in zip(parameters, ctorch.grad(loss, parameters.values()), strict=True):
        parameters[name], moments[name] = adam(parameters[name], grad, moments[name], lr=0.02)
print(f"loss {loss:.3f} with the new weights, and still {error(model):.3f} with the model's own")
