"""The layers and losses as plain functions, which take their weights as arguments."""

from ctorch.frontend.ops.activations import gelu, sigmoid, tanh
from ctorch.frontend.ops.batch_norm import batch_norm
from ctorch.frontend.ops.convolution import conv2d
from ctorch.frontend.ops.pooling import avg_pool2d, max_pool2d
from ctorch.frontend.ops.products import linear
from ctorch.frontend.ops.sampling import dropout
from ctorch.nn.functional._activations import (
    celu,
    elu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    relu_,
    selu,
    silu,
    softmax,
    softplus,
    softsign,
    threshold,
)
from ctorch.nn.functional._attention import causal_mask, scaled_dot_product_attention
from ctorch.nn.functional._class_losses import cross_entropy, nll_loss
from ctorch.nn.functional._convolution import (
    conv1d,
    conv_transpose1d,
    conv_transpose2d,
    fold,
    unfold,
)
from ctorch.nn.functional._dropout import dropout1d, dropout2d
from ctorch.nn.functional._element_losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from ctorch.nn.functional._embedding import embedding, one_hot
from ctorch.nn.functional._normalization import (
    cosine_similarity,
    group_norm,
    instance_norm,
    layer_norm,
    normalize,
    pairwise_distance,
    rms_norm,
)
from ctorch.nn.functional._padding import pad
from ctorch.nn.functional._pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    max_pool1d,
)
from ctorch.nn.functional._resampling import interpolate, pixel_shuffle, pixel_unshuffle

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "causal_mask",
    "celu",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "elu",
    "embedding",
    "fold",
    "gelu",
    "glu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pairwise_distance",
    "pixel_shuffle",
    "pixel_unshuffle",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "softsign",
    "tanh",
    "threshold",
    "unfold",
]
