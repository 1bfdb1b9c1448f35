"""ctorch: tensors, autograd and neural networks with PyTorch's API, on pluggable devices."""

import importlib as _importlib
import importlib.util as _util
import pkgutil as _pkgutil
import typing as _typing
from math import e, inf, nan, pi

from ctorch.dispatch import (
    bfloat16,
    complex64,
    complex128,
    device,
    dtype,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from ctorch.dispatch import bool_ as bool
from ctorch.dispatch.contract import OutOfMemoryError
from ctorch.dispatch.dtypes import (
    can_cast,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    promote_types,
    uint16,
    uint32,
    uint64,
)
from ctorch.dispatch.registry import get_num_threads, set_num_threads
from ctorch.frontend import tensor as _tensor
from ctorch.frontend.autograd import tracking as _tracking
from ctorch.frontend.autograd.differentiate import grad_values as grad
from ctorch.frontend.calling.custom import custom_vjp
from ctorch.frontend.calling.limits import finfo, iinfo
from ctorch.frontend.calling.promotion import result_type
from ctorch.frontend.core.autocast import autocast, get_autocast_dtype, is_autocast_enabled
from ctorch.frontend.core.defaults import (
    get_default_device,
    get_default_dtype,
    set_default_device,
    set_default_dtype,
)
from ctorch.frontend.core.dlpack import from_dlpack
from ctorch.frontend.core.hardware import (
    are_deterministic_algorithms_enabled,
    get_device_module,
    get_float32_matmul_precision,
    is_deterministic_algorithms_warn_only_enabled,
    set_float32_matmul_precision,
    use_deterministic_algorithms,
)
from ctorch.frontend.core.layouts import layout, sparse_coo, sparse_csc, sparse_csr, strided
from ctorch.frontend.core.memory_formats import (
    channels_last,
    contiguous_format,
    memory_format,
    preserve_format,
)
from ctorch.frontend.core.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from ctorch.frontend.core.size import Size, sym_max, sym_min
from ctorch.frontend.ops import conversion as _conversion
from ctorch.frontend.ops import creation as _creation
from ctorch.frontend.ops.indexing import gathering as _gathering
from ctorch.frontend.ops.indexing import indexed as _indexed
from ctorch.frontend.ops.indexing import searching as _searching
from ctorch.frontend.ops.indexing import segments as _segments
from ctorch.frontend.ops.indexing import subscripts as _subscripts
from ctorch.frontend.ops.linalg import cholesky as _cholesky
from ctorch.frontend.ops.linalg import contractions as _contractions
from ctorch.frontend.ops.linalg import determinants as _determinants
from ctorch.frontend.ops.linalg import extreme_eigenpairs as _extreme_eigenpairs
from ctorch.frontend.ops.linalg import factorizations as _factorizations
from ctorch.frontend.ops.linalg import least_squares as _least_squares
from ctorch.frontend.ops.linalg import lu as _lu
from ctorch.frontend.ops.linalg import norms as _norms
from ctorch.frontend.ops.linalg import powers as _powers
from ctorch.frontend.ops.linalg import products as _products
from ctorch.frontend.ops.linalg import qr as _qr
from ctorch.frontend.ops.linalg import solve as _solve
from ctorch.frontend.ops.nn import convolution as _convolution
from ctorch.frontend.ops.nn import softmax as _softmax
from ctorch.frontend.ops.pointwise import activations as _activations
from ctorch.frontend.ops.pointwise import arithmetic as _arithmetic
from ctorch.frontend.ops.pointwise import bessel as _bessel
from ctorch.frontend.ops.pointwise import comparison as _comparison
from ctorch.frontend.ops.pointwise import complex_parts as _complex_parts
from ctorch.frontend.ops.pointwise import elementary as _elementary
from ctorch.frontend.ops.pointwise import error_function as _error_function
from ctorch.frontend.ops.pointwise import floats as _floats
from ctorch.frontend.ops.pointwise import gamma as _gamma
from ctorch.frontend.ops.pointwise import logic as _logic
from ctorch.frontend.ops.pointwise import rounding as _rounding
from ctorch.frontend.ops.pointwise import trigonometry as _trigonometry
from ctorch.frontend.ops.random import distributions as _distributions
from ctorch.frontend.ops.random import sampling as _sampling
from ctorch.frontend.ops.random.generator import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from ctorch.frontend.ops.reduction import calculus as _calculus
from ctorch.frontend.ops.reduction import histograms as _histograms
from ctorch.frontend.ops.reduction import reductions as _reductions
from ctorch.frontend.ops.reduction import scans as _scans
from ctorch.frontend.ops.reduction import sorting as _sorting
from ctorch.frontend.ops.reduction import statistics as _statistics
from ctorch.frontend.ops.shape import combining as _combining
from ctorch.frontend.ops.shape import conjugates as _conjugates
from ctorch.frontend.ops.shape import diagonals as _diagonals
from ctorch.frontend.ops.shape import joining as _joining
from ctorch.frontend.ops.shape import overwriting as _overwriting
from ctorch.frontend.ops.shape import pairs as _pairs
from ctorch.frontend.ops.shape import rearranging as _rearranging
from ctorch.frontend.ops.shape import reshaping as _reshaping
from ctorch.frontend.ops.shape import splitting as _splitting
from ctorch.frontend.ops.shape import strided as _strided
from ctorch.frontend.ops.shape import views as _views
from ctorch.frontend.ops.shape.reshaping import broadcast_shapes
from ctorch.frontend.ops.sparse import functions as _sparse
from ctorch.frontend.ops.spectral import short_time as _short_time
from ctorch.frontend.ops.spectral import tapers as _tapers
from ctorch.frontend.tensor import Tensor, is_tensor, set_default_tensor_type
from ctorch.frontend.tensor import adopting as _adopting
from ctorch.frontend.tensor import host as _host
from ctorch.frontend.tensor.exporting import Exporter as _Exporter
from ctorch.frontend.tensor.host import from_numpy
from ctorch.frontend.tensor.methods import queries as _queries
from ctorch.frontend.tensor.printing import describe, set_printoptions
from ctorch.frontend.tensor.storages import UntypedStorage
from ctorch.frontend.tensor.typed_tensors import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)
from ctorch.frontend.transforms.branching import cond
from ctorch.torch_version import TorchVersion as _TorchVersion

__version__ = _TorchVersion("0.2.0")

half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128
short, int, long = int16, int32, int64
newaxis = None
legacy_contiguous_format = contiguous_format

_export = _Exporter(__name__)

detach = _export.function(_tracking.detach)

clone = _export.op(_conversion.clone)

arange = _export.op(_creation.arange)
empty = _export.op(_creation.empty)
empty_like = _export.op(_creation.empty_like)
full = _export.op(_creation.full)
full_like = _export.op(_creation.full_like)
linspace = _export.op(_creation.linspace)
logspace = _export.op(_creation.logspace)
ones = _export.op(_creation.ones)
ones_like = _export.op(_creation.ones_like)
zeros = _export.op(_creation.zeros)
zeros_like = _export.op(_creation.zeros_like)
range = _export.op(_creation.inclusive_range, "range")
empty_permuted = _export.op(_creation.empty_permuted)
empty_strided = _export.op(_creation.empty_strided)
fill = _export.op(_creation.fill)
scalar_tensor = _export.op(_creation.scalar_tensor)

gather = _export.op(_gathering.gather)
index_add = _export.op(_gathering.index_add)
index_copy = _export.op(_gathering.index_copy)
index_fill = _export.op(_gathering.index_fill)
index_select = _export.op(_gathering.index_select)
masked_scatter = _export.op(_gathering.masked_scatter)
masked_select = _export.op(_gathering.masked_select)
scatter = _export.op(_gathering.scatter)
scatter_add = _export.op(_gathering.scatter_add)
take = _export.op(_gathering.take)
take_along_dim = _export.op(_gathering.take_along_dim)
put = _export.op(_gathering.put)

argwhere = _export.op(_indexed.argwhere)
nonzero = _export.overloaded_op(_indexed.nonzero)
nonzero_static = _export.op(_indexed.nonzero_static)
unravel_index = _export.op(_indexed.unravel_index)

bincount = _export.op(_searching.bincount)
bucketize = _export.op(_searching.bucketize)
isin = _export.op(_searching.isin)
searchsorted = _export.op(_searching.searchsorted)
unique = _export.op(_searching.unique)
unique_consecutive = _export.op(_searching.unique_consecutive)

scatter_reduce = _export.op(_segments.scatter_reduce)
segment_reduce = _export.function(_segments.segment_reduce)
index_reduce = _export.op(_segments.index_reduce)

index_put = _export.op(_subscripts.index_put)

cross = _export.op(_contractions.cross)
einsum = _export.op(_contractions.einsum)
inner = _export.op(_contractions.inner)
kron = _export.op(_contractions.kron)
tensordot = _export.op(_contractions.tensordot)
chain_matmul = _export.op(_contractions.chain_matmul)

inverse = _export.op(_factorizations.inverse)
svd = _export.op(_factorizations.svd)

cdist = _export.op(_norms.cdist)
dist = _export.op(_norms.dist)
norm = _export.op(_norms.norm)
renorm = _export.op(_norms.renorm)

addmm = _export.op(_products.addmm)
addmv = _export.op(_products.addmv)
baddbmm = _export.op(_products.baddbmm)
bmm = _export.op(_products.bmm)
dot = _export.op(_products.dot)
matmul = _export.op(_products.matmul)
mm = _export.op(_products.mm)
mv = _export.op(_products.mv)
outer = _export.op(_products.outer)
vdot = _export.op(_products.vdot)
addbmm = _export.op(_products.addbmm)
addr = _export.op(_products.addr)

det = _export.op(_determinants.det)
logdet = _export.op(_determinants.logdet)
slogdet = _export.op(_determinants.slogdet)

cholesky = _export.op(_cholesky.cholesky)
cholesky_inverse = _export.op(_cholesky.cholesky_inverse)
cholesky_solve = _export.op(_cholesky.cholesky_solve)

geqrf = _export.op(_qr.geqrf)
orgqr = _export.op(_qr.householder_product, "orgqr")
ormqr = _export.op(_qr.ormqr)
qr = _export.op(_qr.qr_of_some, "qr")

lu = _export.op(_lu.packed_lu, "lu")
lu_solve = _export.op(_lu.solve_by_lu, "lu_solve")
lu_unpack = _export.op(_lu.lu_unpack)

pca_lowrank = _export.op(_least_squares.pca_lowrank)
pinverse = _export.op(_least_squares.pinverse)
lobpcg = _export.function(_extreme_eigenpairs.lobpcg)
svd_lowrank = _export.op(_least_squares.svd_lowrank)

matrix_exp = _export.op(_powers.matrix_exp)
matrix_power = _export.op(_powers.matrix_power)

triangular_solve = _export.op(_solve.triangular_solve)

conv2d = _export.op(_convolution.conv2d)

log_softmax = _export.op(_softmax.log_softmax)
softmax = _export.op(_softmax.softmax)

relu = _export.op(_activations.relu)
sigmoid = _export.op(_activations.sigmoid)
tanh = _export.op(_activations.tanh)

abs = _export.op(_arithmetic.abs)
add = _export.op(_arithmetic.add)
addcdiv = _export.op(_arithmetic.addcdiv)
addcmul = _export.op(_arithmetic.addcmul)
div = _export.op(_arithmetic.div)
floor_divide = _export.op(_arithmetic.floor_divide)
fmod = _export.op(_arithmetic.fmod)
lerp = _export.op(_arithmetic.lerp)
mul = _export.op(_arithmetic.mul)
neg = _export.op(_arithmetic.neg)
pow = _export.op(_arithmetic.pow)
reciprocal = _export.op(_arithmetic.reciprocal)
remainder = _export.op(_arithmetic.remainder)
square = _export.op(_arithmetic.square)
sub = _export.op(_arithmetic.sub)
true_divide = _export.op(_arithmetic.true_divide)
float_power = _export.op(_arithmetic.float_power)
gcd = _export.op(_arithmetic.gcd)
lcm = _export.op(_arithmetic.lcm)
positive = _export.op(_arithmetic.positive)
rsub = _export.op(_arithmetic.rsub)

allclose = _export.op(_comparison.allclose)
eq = _export.op(_comparison.eq)
equal = _export.op(_comparison.equal)
ge = _export.op(_comparison.ge)
gt = _export.op(_comparison.gt)
isclose = _export.op(_comparison.isclose)
isfinite = _export.op(_comparison.isfinite)
isinf = _export.op(_comparison.isinf)
isnan = _export.op(_comparison.isnan)
isneginf = _export.op(_comparison.isneginf)
isposinf = _export.op(_comparison.isposinf)
le = _export.op(_comparison.le)
lt = _export.op(_comparison.lt)
masked_fill = _export.op(_comparison.masked_fill)
maximum = _export.op(_comparison.maximum)
minimum = _export.op(_comparison.minimum)
ne = _export.op(_comparison.ne)
where = _export.overloaded_op(_comparison.where)
fmax = _export.op(_comparison.fmax)
fmin = _export.op(_comparison.fmin)
heaviside = _export.op(_comparison.heaviside)

angle = _export.op(_complex_parts.angle)
complex = _export.op(_complex_parts.complex)
conj = _export.op(_conjugates.conj)
conj_physical = _export.op(_complex_parts.conj, "conj_physical")
is_conj = _export.function(_conjugates.is_conj)
is_neg = _export.function(_conjugates.is_neg)
isreal = _export.op(_complex_parts.isreal)
polar = _export.op(_complex_parts.polar)
resolve_conj = _export.function(_conjugates.resolve_conj)
resolve_neg = _export.function(_conjugates.resolve_neg)
sgn = _export.op(_complex_parts.sgn)

exp = _export.op(_elementary.exp)
exp2 = _export.op(_elementary.exp2)
expm1 = _export.op(_elementary.expm1)
log = _export.op(_elementary.log)
log1p = _export.op(_elementary.log1p)
log2 = _export.op(_elementary.log2)
log10 = _export.op(_elementary.log10)
logaddexp = _export.op(_elementary.logaddexp)
logit = _export.op(_elementary.logit)
rsqrt = _export.op(_elementary.rsqrt)
sqrt = _export.op(_elementary.sqrt)
xlogy = _export.op(_elementary.xlogy)
logaddexp2 = _export.op(_elementary.logaddexp2)

erf = _export.op(_error_function.erf)
erfc = _export.op(_error_function.erfc)
erfinv = _export.op(_error_function.erfinv)

digamma = _export.op(_gamma.digamma)
igamma = _export.op(_gamma.igamma)
igammac = _export.op(_gamma.igammac)
i0 = _export.op(_bessel.i0)
lgamma = _export.op(_gamma.lgamma)
mvlgamma = _export.op(_gamma.mvlgamma)
polygamma = _export.op(_gamma.polygamma)

copysign = _export.op(_floats.copysign)
frexp = _export.op(_floats.frexp)
ldexp = _export.op(_floats.ldexp)
nextafter = _export.op(_floats.nextafter)
signbit = _export.op(_floats.signbit)

bitwise_and = _export.op(_logic.bitwise_and)
bitwise_left_shift = _export.op(_logic.bitwise_left_shift)
bitwise_not = _export.op(_logic.bitwise_not)
bitwise_or = _export.op(_logic.bitwise_or)
bitwise_right_shift = _export.op(_logic.bitwise_right_shift)
bitwise_xor = _export.op(_logic.bitwise_xor)
logical_and = _export.op(_logic.logical_and)
logical_not = _export.op(_logic.logical_not)
logical_or = _export.op(_logic.logical_or)
logical_xor = _export.op(_logic.logical_xor)

ceil = _export.op(_rounding.ceil)
clamp = _export.op(_rounding.clamp)
clamp_max = _export.op(_rounding.clamp_max)
clamp_min = _export.op(_rounding.clamp_min)
floor = _export.op(_rounding.floor)
frac = _export.op(_rounding.frac)
nan_to_num = _export.op(_rounding.nan_to_num)
round = _export.op(_rounding.round)
sign = _export.op(_rounding.sign)
trunc = _export.op(_rounding.trunc)

acos = _export.op(_trigonometry.acos)
acosh = _export.op(_trigonometry.acosh)
asin = _export.op(_trigonometry.asin)
asinh = _export.op(_trigonometry.asinh)
atan = _export.op(_trigonometry.atan)
atan2 = _export.op(_trigonometry.atan2)
atanh = _export.op(_trigonometry.atanh)
cos = _export.op(_trigonometry.cos)
cosh = _export.op(_trigonometry.cosh)
deg2rad = _export.op(_trigonometry.deg2rad)
hypot = _export.op(_trigonometry.hypot)
rad2deg = _export.op(_trigonometry.rad2deg)
sin = _export.op(_trigonometry.sin)
sinh = _export.op(_trigonometry.sinh)
tan = _export.op(_trigonometry.tan)
sinc = _export.op(_trigonometry.sinc)

bernoulli = _export.op(_distributions.bernoulli)
multinomial = _export.op(_distributions.multinomial)
normal = _export.op(_distributions.normal)
poisson = _export.op(_distributions.poisson)
binomial = _export.op(_distributions.binomial)

rand = _export.op(_sampling.rand)
rand_like = _export.op(_sampling.rand_like)
randint = _export.op(_sampling.randint)
randint_like = _export.op(_sampling.randint_like)
randn = _export.op(_sampling.randn)
randn_like = _export.op(_sampling.randn_like)
randperm = _export.op(_sampling.randperm)

all = _export.op(_reductions.all)
amax = _export.op(_reductions.amax)
amin = _export.op(_reductions.amin)
any = _export.op(_reductions.any)
argmax = _export.op(_reductions.argmax)
argmin = _export.op(_reductions.argmin)
mean = _export.op(_reductions.mean)
sum = _export.op(_reductions.sum)

cummax = _export.op(_scans.cummax)
cummin = _export.op(_scans.cummin)
cumprod = _export.op(_scans.cumprod)
cumsum = _export.op(_scans.cumsum)
diff = _export.op(_scans.diff)
logcumsumexp = _export.op(_scans.logcumsumexp)
prod = _export.op(_scans.prod)

aminmax = _export.op(_sorting.aminmax)
argsort = _export.op(_sorting.argsort)
kthvalue = _export.op(_sorting.kthvalue)
max = _export.overloaded_op(_sorting.max)
median = _export.overloaded_op(_sorting.median)
min = _export.overloaded_op(_sorting.min)
sort = _export.op(_sorting.sort)
topk = _export.op(_sorting.topk)
mode = _export.op(_sorting.mode)
msort = _export.op(_sorting.msort)
nanmedian = _export.overloaded_op(_sorting.nanmedian)

count_nonzero = _export.op(_statistics.count_nonzero)
logsumexp = _export.op(_statistics.logsumexp)
nanmean = _export.op(_statistics.nanmean)
nansum = _export.op(_statistics.nansum)
quantile = _export.op(_statistics.quantile)
std = _export.op(_statistics.std)
std_mean = _export.op(_statistics.std_mean)
var = _export.op(_statistics.var)
var_mean = _export.op(_statistics.var_mean)
corrcoef = _export.op(_statistics.corrcoef)
cov = _export.op(_statistics.cov)
nanquantile = _export.op(_statistics.nanquantile)

diag = _export.op(_diagonals.diag)
diag_embed = _export.op(_diagonals.diag_embed)
diagonal = _export.op(_diagonals.diagonal)
eye = _export.op(_diagonals.eye)
trace = _export.op(_diagonals.trace)
tril = _export.op(_diagonals.tril)
tril_indices = _export.op(_diagonals.tril_indices)
triu = _export.op(_diagonals.triu)
triu_indices = _export.op(_diagonals.triu_indices)
diagflat = _export.op(_diagonals.diagflat)

cat = _export.op(_joining.cat)
column_stack = _export.op(_joining.column_stack)
dstack = _export.op(_joining.dstack)
hstack = _export.op(_joining.hstack)
stack = _export.op(_joining.stack)
vstack = _export.op(_joining.vstack)

adjoint = _export.function(_conjugates.adjoint)
imag = _export.function(_pairs.imag)
real = _export.function(_pairs.real)
view_as_complex = _export.function(_pairs.view_as_complex)
view_as_real = _export.function(_pairs.view_as_real)

flip = _export.op(_rearranging.flip)
fliplr = _export.op(_rearranging.fliplr)
flipud = _export.op(_rearranging.flipud)
repeat_interleave = _export.op(_rearranging.repeat_interleave)
roll = _export.op(_rearranging.roll)
rot90 = _export.op(_rearranging.rot90)
tile = _export.op(_rearranging.tile)

atleast_1d = _export.op(_reshaping.atleast_1d)
atleast_2d = _export.op(_reshaping.atleast_2d)
atleast_3d = _export.op(_reshaping.atleast_3d)
broadcast_tensors = _export.op(_reshaping.broadcast_tensors)
broadcast_to = _export.op(_reshaping.broadcast_to)
meshgrid = _export.op(_reshaping.meshgrid)
movedim = _export.op(_reshaping.movedim)
ravel = _export.op(_reshaping.ravel)
swapaxes = _export.op(_reshaping.swapaxes)
unflatten = _export.op(_reshaping.unflatten)

chunk = _export.op(_splitting.chunk)
split = _export.op(_splitting.split)
tensor_split = _export.op(_splitting.tensor_split)
dsplit = _export.op(_splitting.dsplit)
hsplit = _export.op(_splitting.hsplit)
split_with_sizes = _export.op(_splitting.split_with_sizes)
vsplit = _export.op(_splitting.vsplit)

flatten = _export.op(_views.flatten)
narrow = _export.op(_views.narrow)
narrow_copy = _export.op(_views.narrow_copy)
permute = _export.op(_views.permute)
reshape = _export.op(_views.reshape)
select = _export.op(_views.select)
squeeze = _export.op(_views.squeeze)
t = _export.op(_views.t)
transpose = _export.op(_views.transpose)
unbind = _export.op(_views.unbind)
as_strided = _export.op(_strided.as_strided)
unsqueeze = _export.op(_views.unsqueeze)

sparse_compressed_tensor = _export.function(_sparse.sparse_compressed_tensor)
sparse_coo_tensor = _export.function(_sparse.sparse_coo_tensor)
sparse_csc_tensor = _export.function(_sparse.sparse_csc_tensor)
sparse_csr_tensor = _export.function(_sparse.sparse_csr_tensor)
spmm = _export.op(_products.mm, "spmm")

istft = _export.op(_short_time.istft)
stft = _export.op(_short_time.stft)

bartlett_window = _export.op(_tapers.bartlett_window)
blackman_window = _export.op(_tapers.blackman_window)
hamming_window = _export.op(_tapers.hamming_window)
hann_window = _export.op(_tapers.hann_window)
kaiser_window = _export.op(_tapers.kaiser_window)

histc = _export.op(_histograms.histc)
histogram = _export.op(_histograms.histogram)
histogramdd = _export.op(_histograms.histogramdd)

cumulative_trapezoid = _export.op(_calculus.cumulative_trapezoid)
gradient = _export.op(_calculus.gradient)
trapezoid = _export.op(_calculus.trapezoid)

block_diag = _export.op(_combining.block_diag)
cartesian_prod = _export.op(_combining.cartesian_prod)
combinations = _export.op(_combining.combinations)
vander = _export.op(_combining.vander)

get_device = _export.function(_queries.get_device)
is_inference = _export.function(_queries.is_inference)
is_nonzero = _export.function(_queries.is_nonzero)
is_same_size = _export.function(_queries.is_same_size)
is_signed = _export.function(_queries.is_signed)

asarray = _export.constructor(_adopting.asarray)
from_file = _export.constructor(_adopting.from_file)
frombuffer = _export.constructor(_adopting.frombuffer)

as_strided_scatter = _export.op(_overwriting.as_strided_scatter)
diagonal_scatter = _export.op(_overwriting.diagonal_scatter)
select_scatter = _export.op(_overwriting.select_scatter)
slice_scatter = _export.op(_overwriting.slice_scatter)

is_complex = _export.function(_tensor.is_complex)
is_floating_point = _export.function(_tensor.is_floating_point)
numel = _export.function(_tensor.numel)

as_tensor = _export.constructor(_host.as_tensor)
tensor = _export.constructor(_host.tensor)

# PyTorch's second names for the same functions.
absolute, negative, subtract, multiply, divide = abs, neg, sub, mul, div
arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
clip, concat, concatenate, moveaxis, swapdims = clamp, cat, cat, movedim, transpose
ger, row_stack, trapz, fix = outer, vstack, trapezoid, trunc
arcsinh, arccosh, arctanh = asinh, acosh, atanh
unsafe_chunk, unsafe_split = chunk, split

# The layers above the frontend load on first use, which keeps `import ctorch` quick.
if _typing.TYPE_CHECKING:
    from ctorch._drawing import draw
    from ctorch._standin import stand_in
    from ctorch.amp import GradScaler
    from ctorch.func import vmap
    from ctorch.io import load, save
    from ctorch.nn._spellings import (
        batch_norm,
        constant_pad_nd,
        grid_sampler,
        grid_sampler_2d,
        grid_sampler_3d,
        native_batch_norm,
        native_group_norm,
        native_layer_norm,
    )
    from ctorch.nn._summary import summary
    from ctorch.nn.functional import (
        adaptive_avg_pool1d,
        avg_pool1d,
        bilinear,
        celu,
        channel_shuffle,
        conv1d,
        conv3d,
        conv_transpose1d,
        conv_transpose2d,
        conv_transpose3d,
        cosine_similarity,
        dropout,
        group_norm,
        hardshrink,
        layer_norm,
        max_pool1d,
        max_pool2d,
        max_pool3d,
        pairwise_distance,
        pdist,
        pixel_shuffle,
        pixel_unshuffle,
        prelu,
        rms_norm,
        rrelu,
        selu,
        threshold,
    )
    from ctorch.nn.quantization import quantize
    from ctorch.plan import compile
    from ctorch.profiler._brief import profile
    from ctorch.utils.data import Transfer

    from . import (
        _C,
        accelerator,
        amp,
        autograd,
        backends,
        compiler,
        cpu,
        cuda,
        dispatch,
        distributed,
        distributions,
        export,
        extension,
        fft,
        func,
        hub,
        io,
        jit,
        library,
        linalg,
        multiprocessing,
        nn,
        npu,
        onnx,
        ops,
        optim,
        overrides,
        plan,
        profiler,
        random,
        return_types,
        serialization,
        signal,
        sparse,
        special,
        testing,
        utils,
    )
else:
    _HOMES = {
        "GradScaler": "amp",
        "Transfer": "utils.data",
        "compile": "plan",
        "draw": "_drawing",
        "load": "io",
        "profile": "profiler._brief",
        "quantize": "nn.quantization",
        "save": "io",
        "stand_in": "_standin",
        "summary": "nn._summary",
        "vmap": "func",
        **dict.fromkeys(
            (
                "batch_norm",
                "constant_pad_nd",
                "grid_sampler",
                "grid_sampler_2d",
                "grid_sampler_3d",
                "native_batch_norm",
                "native_group_norm",
                "native_layer_norm",
            ),
            "nn._spellings",
        ),
        **dict.fromkeys(
            (
                "adaptive_avg_pool1d",
                "avg_pool1d",
                "bilinear",
                "celu",
                "channel_shuffle",
                "conv1d",
                "conv3d",
                "conv_transpose1d",
                "conv_transpose2d",
                "conv_transpose3d",
                "cosine_similarity",
                "dropout",
                "group_norm",
                "hardshrink",
                "layer_norm",
                "max_pool1d",
                "max_pool2d",
                "max_pool3d",
                "pairwise_distance",
                "pdist",
                "pixel_shuffle",
                "pixel_unshuffle",
                "prelu",
                "rms_norm",
                "rrelu",
                "selu",
                "threshold",
            ),
            "nn.functional",
        ),
    }

    def __getattr__(name):
        if name in _HOMES:
            return getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name.isidentifier() and _util.find_spec(f"{__name__}.{name}"):
            return _importlib.import_module(f"{__name__}.{name}")
        may_be_derived = name.startswith("_foreach_") or (name[-1:] == "_" and name[0] != "_")
        if may_be_derived and (function := __getattr__("_derived").function_named(name)):
            return function
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        modules = [module.name for module in _pkgutil.iter_modules(__path__)]
        return sorted({*globals(), *__all__, *(name for name in modules if name[0] != "_")})


# Submodules stay out, or a star import would load them all and hide Python's `io` and `random`.
__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "Generator",
    "GradScaler",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "ShortTensor",
    "Size",
    "Tensor",
    "Transfer",
    "UntypedStorage",
    "abs",
    "absolute",
    "acos",
    "acosh",
    "adaptive_avg_pool1d",
    "add",
    "addbmm",
    "addcdiv",
    "addcmul",
    "addmm",
    "addmv",
    "addr",
    "adjoint",
    "all",
    "allclose",
    "amax",
    "amin",
    "aminmax",
    "angle",
    "any",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "are_deterministic_algorithms_enabled",
    "argmax",
    "argmin",
    "argsort",
    "argwhere",
    "as_strided",
    "as_strided_scatter",
    "as_tensor",
    "asarray",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "autocast",
    "avg_pool1d",
    "baddbmm",
    "bartlett_window",
    "batch_norm",
    "bernoulli",
    "bfloat16",
    "bilinear",
    "bincount",
    "binomial",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "blackman_window",
    "block_diag",
    "bmm",
    "bool",
    "broadcast_shapes",
    "broadcast_tensors",
    "broadcast_to",
    "bucketize",
    "can_cast",
    "cartesian_prod",
    "cat",
    "cdist",
    "cdouble",
    "ceil",
    "celu",
    "cfloat",
    "chain_matmul",
    "channel_shuffle",
    "channels_last",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "chunk",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "clone",
    "column_stack",
    "combinations",
    "compile",
    "complex",
    "complex128",
    "complex64",
    "concat",
    "concatenate",
    "cond",
    "conj",
    "conj_physical",
    "constant_pad_nd",
    "contiguous_format",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "copysign",
    "corrcoef",
    "cos",
    "cosh",
    "cosine_similarity",
    "count_nonzero",
    "cov",
    "cross",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "cumulative_trapezoid",
    "custom_vjp",
    "default_generator",
    "deg2rad",
    "describe",
    "det",
    "detach",
    "device",
    "diag",
    "diag_embed",
    "diagflat",
    "diagonal",
    "diagonal_scatter",
    "diff",
    "digamma",
    "dist",
    "div",
    "divide",
    "dot",
    "double",
    "draw",
    "dropout",
    "dsplit",
    "dstack",
    "dtype",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "enable_grad",
    "eq",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "eye",
    "fill",
    "finfo",
    "fix",
    "flatten",
    "flip",
    "fliplr",
    "flipud",
    "float",
    "float16",
    "float32",
    "float64",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frac",
    "frexp",
    "from_dlpack",
    "from_file",
    "from_numpy",
    "frombuffer",
    "full",
    "full_like",
    "gather",
    "gcd",
    "ge",
    "geqrf",
    "ger",
    "get_autocast_dtype",
    "get_default_device",
    "get_default_dtype",
    "get_device",
    "get_device_module",
    "get_float32_matmul_precision",
    "get_num_threads",
    "get_rng_state",
    "grad",
    "gradient",
    "greater",
    "greater_equal",
    "grid_sampler",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "group_norm",
    "gt",
    "half",
    "hamming_window",
    "hann_window",
    "hardshrink",
    "heaviside",
    "histc",
    "histogram",
    "histogramdd",
    "hsplit",
    "hstack",
    "hypot",
    "i0",
    "igamma",
    "igammac",
    "iinfo",
    "imag",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_reduce",
    "index_select",
    "inf",
    "inference_mode",
    "initial_seed",
    "inner",
    "int",
    "int16",
    "int32",
    "int64",
    "int8",
    "inverse",
    "is_autocast_enabled",
    "is_complex",
    "is_conj",
    "is_deterministic_algorithms_warn_only_enabled",
    "is_floating_point",
    "is_grad_enabled",
    "is_inference",
    "is_inference_mode_enabled",
    "is_neg",
    "is_nonzero",
    "is_same_size",
    "is_signed",
    "is_tensor",
    "isclose",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "istft",
    "kaiser_window",
    "kron",
    "kthvalue",
    "layer_norm",
    "layout",
    "lcm",
    "ldexp",
    "le",
    "legacy_contiguous_format",
    "lerp",
    "less",
    "less_equal",
    "lgamma",
    "linspace",
    "load",
    "lobpcg",
    "log",
    "log10",
    "log1p",
    "log2",
    "log_softmax",
    "logaddexp",
    "logaddexp2",
    "logcumsumexp",
    "logdet",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logspace",
    "logsumexp",
    "long",
    "lt",
    "lu",
    "lu_solve",
    "lu_unpack",
    "manual_seed",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "matmul",
    "matrix_exp",
    "matrix_power",
    "max",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "maximum",
    "mean",
    "median",
    "memory_format",
    "meshgrid",
    "min",
    "minimum",
    "mm",
    "mode",
    "moveaxis",
    "movedim",
    "msort",
    "mul",
    "multinomial",
    "multiply",
    "mv",
    "mvlgamma",
    "nan",
    "nan_to_num",
    "nanmean",
    "nanmedian",
    "nanquantile",
    "nansum",
    "narrow",
    "narrow_copy",
    "native_batch_norm",
    "native_group_norm",
    "native_layer_norm",
    "ne",
    "neg",
    "negative",
    "newaxis",
    "nextafter",
    "no_grad",
    "nonzero",
    "nonzero_static",
    "norm",
    "normal",
    "not_equal",
    "numel",
    "ones",
    "ones_like",
    "orgqr",
    "ormqr",
    "outer",
    "pairwise_distance",
    "pca_lowrank",
    "pdist",
    "permute",
    "pi",
    "pinverse",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson",
    "polar",
    "polygamma",
    "positive",
    "pow",
    "prelu",
    "preserve_format",
    "prod",
    "profile",
    "promote_types",
    "put",
    "qr",
    "quantile",
    "quantize",
    "rad2deg",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "range",
    "ravel",
    "real",
    "reciprocal",
    "relu",
    "remainder",
    "renorm",
    "repeat_interleave",
    "reshape",
    "resolve_conj",
    "resolve_neg",
    "result_type",
    "rms_norm",
    "roll",
    "rot90",
    "round",
    "row_stack",
    "rrelu",
    "rsqrt",
    "rsub",
    "save",
    "scalar_tensor",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "searchsorted",
    "seed",
    "segment_reduce",
    "select",
    "select_scatter",
    "selu",
    "set_default_device",
    "set_default_dtype",
    "set_default_tensor_type",
    "set_float32_matmul_precision",
    "set_grad_enabled",
    "set_num_threads",
    "set_printoptions",
    "set_rng_state",
    "sgn",
    "short",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinc",
    "sinh",
    "slice_scatter",
    "slogdet",
    "softmax",
    "sort",
    "sparse_compressed_tensor",
    "sparse_coo",
    "sparse_coo_tensor",
    "sparse_csc",
    "sparse_csc_tensor",
    "sparse_csr",
    "sparse_csr_tensor",
    "split",
    "split_with_sizes",
    "spmm",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stand_in",
    "std",
    "std_mean",
    "stft",
    "strided",
    "sub",
    "subtract",
    "sum",
    "summary",
    "svd",
    "svd_lowrank",
    "swapaxes",
    "swapdims",
    "sym_max",
    "sym_min",
    "t",
    "take",
    "take_along_dim",
    "tan",
    "tanh",
    "tensor",
    "tensor_split",
    "tensordot",
    "threshold",
    "tile",
    "topk",
    "trace",
    "transpose",
    "trapezoid",
    "trapz",
    "triangular_solve",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
    "true_divide",
    "trunc",
    "uint16",
    "uint32",
    "uint64",
    "uint8",
    "unbind",
    "unflatten",
    "unique",
    "unique_consecutive",
    "unravel_index",
    "unsafe_chunk",
    "unsafe_split",
    "unsqueeze",
    "use_deterministic_algorithms",
    "vander",
    "var",
    "var_mean",
    "vdot",
    "view_as_complex",
    "view_as_real",
    "vmap",
    "vsplit",
    "vstack",
    "where",
    "xlogy",
    "zeros",
    "zeros_like",
]
