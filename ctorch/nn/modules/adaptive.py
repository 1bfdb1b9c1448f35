"""A softmax over very many classes, which spends little on the rare ones."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.container import ModuleList, Sequential
from ctorch.nn.modules.linear import Linear
from ctorch.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _Output(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Scores the classes, commonest first, in clusters that end at `cutoffs`.

    The head scores the first cluster's classes and each other cluster as a whole. Each of those has
    `div_value` times fewer hidden features than the one before, and runs only for its own targets.

    The input has `in_features` features. The labels run from 0 to `n_classes - 1`, and `cutoffs`
    must rise from above 0 to below `n_classes`. With `head_bias`, the head has a bias.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(low >= high for low, high in pairwise([0, *self.cutoffs])):
            raise ValueError(
                "AdaptiveLogSoftmaxWithLoss: the cutoffs must rise from above 0 to below "
                f"{n_classes}, got {cutoffs}"
            )
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**depth), high - low
            self.tail.append(
                Sequential(*[Linear(*each, False, device, dtype) for each in pairwise(sizes)])
            )

    def reset_parameters(self) -> None:
        """Draw the initial weights again."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _Output:
        """Return `output`, the log-probability of each target, and the mean `loss`, as a pair.

        `input_` is [batch, in_features] and `target_` holds labels of [batch].
        """
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                "AdaptiveLogSoftmaxWithLoss: expected [batch, features] and labels of [batch], got "
                f"{list(input_.shape)} and {list(target_.shape)}"
            )
        rows, labels = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1, 1)
        if ((labels < 0) | (labels >= self.n_classes)).any():
            raise RuntimeError(
                f"AdaptiveLogSoftmaxWithLoss: labels must be in [0, {self.n_classes - 1}]"
            )
        in_head, within = labels, rows.new_zeros(labels.shape)
        for cluster, (low, high) in enumerate(pairwise(self.cutoffs)):
            members = ((low <= labels) & (labels < high)).nonzero()[:, 0]
            if len(members):
                logs = (
                    self.tail[cluster](rows[members])
                    .log_softmax(1)
                    .gather(1, labels[members] - low)
                )
                within = within.index_copy(0, members, logs.to(within.dtype))
                in_head = in_head.index_fill(0, members, self.shortlist_size + cluster)
        output = (self.head(rows).log_softmax(1).gather(1, in_head) + within).view(target_.shape)
        return _Output(output, -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """Return the log-probabilities of all the classes, as [batch, n_classes]."""
        head = self.head(input).log_softmax(-1)
        common, *clusters = head.split([self.shortlist_size, *[1] * self.n_clusters], -1)
        rare = [
            whole + layers(input).log_softmax(-1)
            for whole, layers in zip(clusters, self.tail, strict=True)
        ]
        return cat([common, *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        """Return the likeliest class of each example."""
        return self.log_prob(input).argmax(-1)
