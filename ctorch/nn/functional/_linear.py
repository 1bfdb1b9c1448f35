"""Functions around a product with a weight."""

from __future__ import annotations

from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.linalg.products import linear
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._class_losses import cross_entropy


@autocasting(Precision.OWN, Precision.WIDEST)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output k, over the last dimensions.

    The inputs are [..., m] and [..., n], `weight` is [out, m, n], and the result is [..., out].
    """
    features = input1.shape[-1:] + input2.shape[-1:]
    if weight.ndim != 3 or weight.shape[1:] != features or input1.shape[:-1] != input2.shape[:-1]:
        raise RuntimeError(
            "bilinear: expected inputs of [..., m] and [..., n] and a weight of [out, m, n], got "
            f"{list(input1.shape)}, {list(input2.shape)} and {list(weight.shape)}"
        )
    rows = linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    output = as_base((rows @ input1.unsqueeze(-1)).squeeze(-1))
    return output if bias is None else output + bias.to(output.dtype)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: None = None,
) -> Tensor:
    """The `cross_entropy` of `linear(input)`. `linear_weight` is [classes, ..., features].

    `input` is [batch, features] or [features], and `linear_bias` is [classes, ...]. `options` must
    be None. The other arguments are those of `cross_entropy`, and an `ignore_index` of None is
    -100.
    """
    if options is not None:
        raise NotImplementedError("linear_cross_entropy: cannot work in chunks; leave out options")
    if input.ndim > 2:
        raise RuntimeError(
            f"linear_cross_entropy: the input must be [batch, features], got {list(input.shape)}; "
            "flatten its leading dimensions, and the target's"
        )
    bias = None if linear_bias is None else linear_bias.flatten()
    scores = linear(input, linear_weight.flatten(0, -2), bias).unflatten(
        -1, linear_weight.shape[:-1]
    )
    ignored = -100 if ignore_index is None else ignore_index
    return cross_entropy(scores, target, weight, None, ignored, None, reduction, label_smoothing)
