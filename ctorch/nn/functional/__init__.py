"""The layers and losses as plain functions, which take their weights as arguments.

A function with `inplace=True`, or whose name ends in an underscore, writes its result into `input`
and returns that. A window's sizes, such as `kernel_size` and `stride`, are one integer for all
axes, or one for each.
"""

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
    _ctc,
    _dropout,
    _element_losses,
    _embedding,
    _fractional_pooling,
    _grid_sample,
    _linear,
    _multi_head,
    _normalization,
    _padding,
    _pair_losses,
    _pooling,
    _resampling,
    _volumes,
    _with_indices,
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
celu_ = _export.function(_activations.celu_)
elu = _export.function(_activations.elu)
elu_ = _export.function(_activations.elu_)
glu = _export.function(_activations.glu)
gumbel_softmax = _export.function(_activations.gumbel_softmax)
hardshrink = _export.function(_activations.hardshrink)
hardsigmoid = _export.function(_activations.hardsigmoid)
hardswish = _export.function(_activations.hardswish)
hardtanh = _export.function(_activations.hardtanh)
hardtanh_ = _export.function(_activations.hardtanh_)
leaky_relu = _export.function(_activations.leaky_relu)
leaky_relu_ = _export.function(_activations.leaky_relu_)
log_softmax = _export.function(_activations.log_softmax)
logsigmoid = _export.function(_activations.logsigmoid)
mish = _export.function(_activations.mish)
prelu = _export.function(_activations.prelu)
relu = _export.function(_activations.relu)
relu6 = _export.function(_activations.relu6)
relu_ = _export.function(_activations.relu_)
rrelu = _export.function(_activations.rrelu)
rrelu_ = _export.function(_activations.rrelu_)
selu = _export.function(_activations.selu)
selu_ = _export.function(_activations.selu_)
silu = _export.function(_activations.silu)
softmax = _export.function(_activations.softmax)
softmin = _export.function(_activations.softmin)
softplus = _export.function(_activations.softplus)
softshrink = _export.function(_activations.softshrink)
softsign = _export.function(_activations.softsign)
tanhshrink = _export.function(_activations.tanhshrink)
threshold = _export.function(_activations.threshold)
threshold_ = _export.function(_activations.threshold_)

scaled_dot_product_attention = _export.function(_attention.scaled_dot_product_attention)

cross_entropy = _export.function(_class_losses.cross_entropy)
multi_margin_loss = _export.function(_class_losses.multi_margin_loss)
multilabel_margin_loss = _export.function(_class_losses.multilabel_margin_loss)
nll_loss = _export.function(_class_losses.nll_loss)

conv1d = _export.function(_convolution.conv1d)
conv_transpose1d = _export.function(_convolution.conv_transpose1d)
conv_transpose2d = _export.function(_convolution.conv_transpose2d)
fold = _export.function(_convolution.fold)
unfold = _export.function(_convolution.unfold)

alpha_dropout = _export.function(_dropout.alpha_dropout)
dropout1d = _export.function(_dropout.dropout1d)
dropout2d = _export.function(_dropout.dropout2d)
dropout3d = _export.function(_dropout.dropout3d)
feature_alpha_dropout = _export.function(_dropout.feature_alpha_dropout)

binary_cross_entropy = _export.function(_element_losses.binary_cross_entropy)
gaussian_nll_loss = _export.function(_element_losses.gaussian_nll_loss)
hinge_embedding_loss = _export.function(_element_losses.hinge_embedding_loss)
multilabel_soft_margin_loss = _export.function(_element_losses.multilabel_soft_margin_loss)
poisson_nll_loss = _export.function(_element_losses.poisson_nll_loss)
soft_margin_loss = _export.function(_element_losses.soft_margin_loss)
binary_cross_entropy_with_logits = _export.function(
    _element_losses.binary_cross_entropy_with_logits
)
huber_loss = _export.function(_element_losses.huber_loss)
kl_div = _export.function(_element_losses.kl_div)
l1_loss = _export.function(_element_losses.l1_loss)
mse_loss = _export.function(_element_losses.mse_loss)
smooth_l1_loss = _export.function(_element_losses.smooth_l1_loss)

embedding = _export.function(_embedding.embedding)
embedding_bag = _export.function(_embedding.embedding_bag)
one_hot = _export.function(_embedding.one_hot)

affine_grid = _export.function(_grid_sample.affine_grid)
grid_sample = _export.function(_grid_sample.grid_sample)

cosine_similarity = _export.function(_normalization.cosine_similarity)
group_norm = _export.function(_normalization.group_norm)
instance_norm = _export.function(_normalization.instance_norm)
layer_norm = _export.function(_normalization.layer_norm)
local_response_norm = _export.function(_normalization.local_response_norm)
normalize = _export.op(_normalization.normalize)
pairwise_distance = _export.function(_normalization.pairwise_distance)
pdist = _export.function(_normalization.pdist)
rms_norm = _export.function(_normalization.rms_norm)

pad = _export.function(_padding.pad)

cosine_embedding_loss = _export.function(_pair_losses.cosine_embedding_loss)
margin_ranking_loss = _export.function(_pair_losses.margin_ranking_loss)
triplet_margin_loss = _export.function(_pair_losses.triplet_margin_loss)
triplet_margin_with_distance_loss = _export.function(_pair_losses.triplet_margin_with_distance_loss)

adaptive_avg_pool1d = _export.function(_pooling.adaptive_avg_pool1d)
adaptive_avg_pool2d = _export.function(_pooling.adaptive_avg_pool2d)
adaptive_max_pool1d = _export.function(_pooling.adaptive_max_pool1d)
adaptive_max_pool2d = _export.function(_pooling.adaptive_max_pool2d)
avg_pool1d = _export.function(_pooling.avg_pool1d)
lp_pool1d = _export.function(_pooling.lp_pool1d)
lp_pool2d = _export.function(_pooling.lp_pool2d)
max_pool1d = _export.function(_pooling.max_pool1d)
max_unpool1d = _export.function(_pooling.max_unpool1d)
max_unpool2d = _export.function(_pooling.max_unpool2d)
max_unpool3d = _export.function(_pooling.max_unpool3d)

channel_shuffle = _export.function(_resampling.channel_shuffle)
interpolate = _export.function(_resampling.interpolate)
pixel_shuffle = _export.function(_resampling.pixel_shuffle)
pixel_unshuffle = _export.function(_resampling.pixel_unshuffle)
upsample = _export.function(_resampling.upsample)
upsample_bilinear = _export.function(_resampling.upsample_bilinear)
upsample_nearest = _export.function(_resampling.upsample_nearest)

adaptive_avg_pool3d = _export.function(_volumes.adaptive_avg_pool3d)
adaptive_max_pool3d = _export.function(_volumes.adaptive_max_pool3d)
avg_pool3d = _export.function(_volumes.avg_pool3d)
conv3d = _export.function(_volumes.conv3d)
conv_transpose3d = _export.function(_volumes.conv_transpose3d)
lp_pool3d = _export.function(_volumes.lp_pool3d)
max_pool3d = _export.function(_volumes.max_pool3d)

multi_head_attention_forward = _export.function(_multi_head.multi_head_attention_forward)

bilinear = _export.function(_linear.bilinear)
linear_cross_entropy = _export.function(_linear.linear_cross_entropy)

fractional_max_pool2d = _export.function(_fractional_pooling.fractional_max_pool2d)
fractional_max_pool3d = _export.function(_fractional_pooling.fractional_max_pool3d)

adaptive_max_pool1d_with_indices = _export.function(_with_indices.adaptive_max_pool1d_with_indices)
adaptive_max_pool2d_with_indices = _export.function(_with_indices.adaptive_max_pool2d_with_indices)
adaptive_max_pool3d_with_indices = _export.function(_with_indices.adaptive_max_pool3d_with_indices)
fractional_max_pool2d_with_indices = _export.function(
    _with_indices.fractional_max_pool2d_with_indices
)
fractional_max_pool3d_with_indices = _export.function(
    _with_indices.fractional_max_pool3d_with_indices
)
max_pool1d_with_indices = _export.function(_with_indices.max_pool1d_with_indices)
max_pool2d_with_indices = _export.function(_with_indices.max_pool2d_with_indices)
max_pool3d_with_indices = _export.function(_with_indices.max_pool3d_with_indices)

ctc_loss = _export.function(_ctc.ctc_loss)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "affine_grid",
    "alpha_dropout",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "causal_mask",
    "celu",
    "celu_",
    "channel_shuffle",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "ctc_loss",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "elu_",
    "embedding",
    "embedding_bag",
    "feature_alpha_dropout",
    "fold",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "gaussian_nll_loss",
    "gelu",
    "glu",
    "grid_sample",
    "group_norm",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "hinge_embedding_loss",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "leaky_relu_",
    "linear",
    "linear_cross_entropy",
    "local_response_norm",
    "log_softmax",
    "logsigmoid",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "margin_ranking_loss",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mish",
    "mse_loss",
    "multi_head_attention_forward",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pairwise_distance",
    "pdist",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson_nll_loss",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rms_norm",
    "rrelu",
    "rrelu_",
    "scaled_dot_product_attention",
    "selu",
    "selu_",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "threshold_",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
    "unfold",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]
