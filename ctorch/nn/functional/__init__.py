"""The layers and losses as plain functions, which take their weights as arguments."""

from ctorch.frontend.ops.linalg import products as _products
from ctorch.frontend.ops.nn import batch_norm as _batch_norm
from ctorch.frontend.ops.nn import convolution as _convolution_ops
from ctorch.frontend.ops.nn import pooling as _pooling_ops
from ctorch.frontend.ops.pointwise import activations as _activation_ops
from ctorch.frontend.ops.random import sampling as _sampling
from ctorch.frontend.tensor.exporting import Exporter as _Exporter
from ctorch.nn.functional import (
    _activations,
    _attention,
    _class_losses,
    _convolution,
    _dropout,
    _element_losses,
    _embedding,
    _grid_sample,
    _multi_head,
    _normalization,
    _padding,
    _pair_losses,
    _pooling,
    _resampling,
    _volumes,
)
from ctorch.nn.functional._attention import causal_mask

_export = _Exporter(__name__)

linear = _export.function(_products.linear)

batch_norm = _export.function(_batch_norm.batch_norm)

conv2d = _export.function(_convolution_ops.conv2d)

avg_pool2d = _export.function(_pooling_ops.avg_pool2d)
max_pool2d = _export.function(_pooling_ops.max_pool2d)

gelu = _export.function(_activation_ops.gelu)
sigmoid = _export.function(_activation_ops.sigmoid)
tanh = _export.function(_activation_ops.tanh)

dropout = _export.function(_sampling.dropout)

celu = _export.function(_activations.celu)
elu = _export.function(_activations.elu)
glu = _export.function(_activations.glu)
gumbel_softmax = _export.function(_activations.gumbel_softmax)
hardsigmoid = _export.function(_activations.hardsigmoid)
hardswish = _export.function(_activations.hardswish)
hardtanh = _export.function(_activations.hardtanh)
leaky_relu = _export.function(_activations.leaky_relu)
log_softmax = _export.function(_activations.log_softmax)
logsigmoid = _export.function(_activations.logsigmoid)
mish = _export.function(_activations.mish)
prelu = _export.function(_activations.prelu)
relu = _export.function(_activations.relu)
relu6 = _export.function(_activations.relu6)
relu_ = _export.function(_activations.relu_)
selu = _export.function(_activations.selu)
silu = _export.function(_activations.silu)
softmax = _export.function(_activations.softmax)
softplus = _export.function(_activations.softplus)
softsign = _export.function(_activations.softsign)
threshold = _export.function(_activations.threshold)

scaled_dot_product_attention = _export.function(_attention.scaled_dot_product_attention)

cross_entropy = _export.function(_class_losses.cross_entropy)
nll_loss = _export.function(_class_losses.nll_loss)

conv1d = _export.function(_convolution.conv1d)
conv_transpose1d = _export.function(_convolution.conv_transpose1d)
conv_transpose2d = _export.function(_convolution.conv_transpose2d)
fold = _export.function(_convolution.fold)
unfold = _export.function(_convolution.unfold)

dropout1d = _export.function(_dropout.dropout1d)
dropout2d = _export.function(_dropout.dropout2d)
dropout3d = _export.function(_dropout.dropout3d)

binary_cross_entropy = _export.function(_element_losses.binary_cross_entropy)
binary_cross_entropy_with_logits = _export.function(
    _element_losses.binary_cross_entropy_with_logits
)
huber_loss = _export.function(_element_losses.huber_loss)
kl_div = _export.function(_element_losses.kl_div)
l1_loss = _export.function(_element_losses.l1_loss)
mse_loss = _export.function(_element_losses.mse_loss)
smooth_l1_loss = _export.function(_element_losses.smooth_l1_loss)

embedding = _export.function(_embedding.embedding)
one_hot = _export.function(_embedding.one_hot)

affine_grid = _export.function(_grid_sample.affine_grid)
grid_sample = _export.function(_grid_sample.grid_sample)

cosine_similarity = _export.function(_normalization.cosine_similarity)
group_norm = _export.function(_normalization.group_norm)
instance_norm = _export.function(_normalization.instance_norm)
layer_norm = _export.function(_normalization.layer_norm)
local_response_norm = _export.function(_normalization.local_response_norm)
normalize = _export.function(_normalization.normalize)
pairwise_distance = _export.function(_normalization.pairwise_distance)
rms_norm = _export.function(_normalization.rms_norm)

pad = _export.function(_padding.pad)

cosine_embedding_loss = _export.function(_pair_losses.cosine_embedding_loss)
margin_ranking_loss = _export.function(_pair_losses.margin_ranking_loss)
triplet_margin_loss = _export.function(_pair_losses.triplet_margin_loss)

adaptive_avg_pool1d = _export.function(_pooling.adaptive_avg_pool1d)
adaptive_avg_pool2d = _export.function(_pooling.adaptive_avg_pool2d)
adaptive_max_pool1d = _export.function(_pooling.adaptive_max_pool1d)
adaptive_max_pool2d = _export.function(_pooling.adaptive_max_pool2d)
avg_pool1d = _export.function(_pooling.avg_pool1d)
max_pool1d = _export.function(_pooling.max_pool1d)
max_unpool2d = _export.function(_pooling.max_unpool2d)

interpolate = _export.function(_resampling.interpolate)
pixel_shuffle = _export.function(_resampling.pixel_shuffle)
pixel_unshuffle = _export.function(_resampling.pixel_unshuffle)

adaptive_avg_pool3d = _export.function(_volumes.adaptive_avg_pool3d)
adaptive_max_pool3d = _export.function(_volumes.adaptive_max_pool3d)
avg_pool3d = _export.function(_volumes.avg_pool3d)
conv3d = _export.function(_volumes.conv3d)
conv_transpose3d = _export.function(_volumes.conv_transpose3d)
max_pool3d = _export.function(_volumes.max_pool3d)

multi_head_attention_forward = _export.function(_multi_head.multi_head_attention_forward)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "affine_grid",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "causal_mask",
    "celu",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "embedding",
    "fold",
    "gelu",
    "glu",
    "grid_sample",
    "group_norm",
    "gumbel_softmax",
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
    "local_response_norm",
    "log_softmax",
    "logsigmoid",
    "margin_ranking_loss",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool2d",
    "mish",
    "mse_loss",
    "multi_head_attention_forward",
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
    "triplet_margin_loss",
    "unfold",
]
