"""Trains a graph convolutional network to find communities, from the labels of a few nodes."""

import ctorch
from ctorch import nn

NODES, COMMUNITIES, EDGES, FEATURES, LABELLED = 3000, 4, 15_000, 16, 200

ctorch.manual_seed(0)
community = ctorch.arange(NODES) % COMMUNITIES
features = ctorch.randn(NODES, FEATURES) + 0.7 * nn.functional.one_hot(community, FEATURES)

# Nine edges in ten stay within a community.
source, target = ctorch.randint(NODES, (2, EDGES))
neighbour = target - community[target] + community[source]
target = ctorch.where(ctorch.rand(EDGES) < 0.9, neighbour, target)
edges = ctorch.sparse_coo_tensor(ctorch.stack([source, target]), ctorch.ones(EDGES), (NODES, NODES))
loops = ctorch.sparse_coo_tensor(ctorch.arange(NODES).expand(2, -1), ctorch.ones(NODES))
adjacency = edges + edges.t() + loops
scale = adjacency.sum(1).to_dense().rsqrt()
adjacency = (adjacency * scale * scale[:, None]).to_sparse_csr()

first, second = nn.Linear(FEATURES, 16), nn.Linear(16, COMMUNITIES)
optimizer = ctorch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.02)
for step in range(1, 61):
    scores = adjacency @ second((adjacency @ first(features)).relu())
    loss = nn.functional.cross_entropy(scores[:LABELLED], community[:LABELLED])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        accuracy = (scores.argmax(1) == community)[LABELLED:].float().mean()
        print(f"step {step}: loss {loss.item():.3f}, accuracy on the other nodes {accuracy:.2f}")
