"""Trains a variational autoencoder, written with `distributions`, on pictures of two bars."""

import ctorch
from ctorch import nn
from ctorch.distributions import Bernoulli, Independent, Normal, kl_divergence

SIDE, LATENT = 8, 6


def pictures(count: int) -> ctorch.Tensor:
    """Flattened images, each with one full row and one full column."""
    rows, columns = nn.functional.one_hot(ctorch.randint(SIDE, (2, count)), SIDE).float()
    return ctorch.maximum(rows[:, :, None], columns[:, None, :]).flatten(1)


ctorch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(SIDE**2, 64), nn.ReLU(), nn.Linear(64, 2 * LATENT))
decoder = nn.Sequential(nn.Linear(LATENT, 64), nn.ReLU(), nn.Linear(64, SIDE**2))
optimizer = ctorch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2)
prior = Independent(Normal(ctorch.zeros(LATENT), 1.0), 1)

for step in range(1, 601):
    images = pictures(64)
    mean, spread = encoder(images).chunk(2, dim=1)
    posterior = Independent(Normal(mean, nn.functional.softplus(spread)), 1)
    likelihood = Independent(Bernoulli(logits=decoder(posterior.rsample())), 1)
    loss = (kl_divergence(posterior, prior) - likelihood.log_prob(images)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 200 == 0:
        print(f"step {step}: {loss.item():.1f} nats an image")
