"""The layers and losses as plain functions, which take their weights as arguments."""

from ctorch.frontend.ops.activations import gelu, sigmoid, tanh
from ctorch.frontend.ops.batch_norm import batch_norm
from ctorch.frontend.ops.convolution import conv2d
from ctorch.frontend.ops.pooling import max_pool2d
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
from ctorch.nn.functional._padding import pad

__all__ = [
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "elu",
    "fold",
    "gelu",
    "glu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool2d",
    "mish",
    "mse_loss",
    "nll_loss",
    "pad",
    "prelu",
    "relu",
    "relu6",
    "relu_",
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
