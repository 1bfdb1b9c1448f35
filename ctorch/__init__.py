"""ctorch: tensors, autograd and neural networks with PyTorch's API, on pluggable devices."""

import importlib as _importlib
import importlib.util as _util
import typing as _typing
from math import e, inf, nan, pi

from ctorch.dispatch import (
    bfloat16,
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
from ctorch.dispatch.dtypes import can_cast, promote_types
from ctorch.dispatch.registry import get_num_threads, set_num_threads
from ctorch.frontend.autograd.differentiate import grad_values as grad
from ctorch.frontend.autograd.tracking import detach
from ctorch.frontend.calling.custom import custom_vjp
from ctorch.frontend.calling.limits import finfo, iinfo
from ctorch.frontend.calling.profiler import profile
from ctorch.frontend.calling.promotion import result_type
from ctorch.frontend.core.autocast import autocast, get_autocast_dtype, is_autocast_enabled
from ctorch.frontend.core.defaults import (
    get_default_device,
    get_default_dtype,
    set_default_device,
    set_default_dtype,
)
from ctorch.frontend.core.dlpack import from_dlpack
from ctorch.frontend.core.hardware import get_float32_matmul_precision, set_float32_matmul_precision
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
    no_grad,
    set_grad_enabled,
)
from ctorch.frontend.core.size import Size
from ctorch.frontend.ops.conversion import clone
from ctorch.frontend.ops.creation import (
    arange,
    empty,
    empty_like,
    full,
    full_like,
    linspace,
    logspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from ctorch.frontend.ops.creation import inclusive_range as range
from ctorch.frontend.ops.indexing.gathering import (
    gather,
    index_add,
    index_copy,
    index_fill,
    index_select,
    masked_scatter,
    masked_select,
    scatter,
    scatter_add,
    take,
    take_along_dim,
)
from ctorch.frontend.ops.indexing.indexed import argwhere, nonzero
from ctorch.frontend.ops.indexing.searching import (
    bincount,
    bucketize,
    isin,
    searchsorted,
    unique,
    unique_consecutive,
)
from ctorch.frontend.ops.indexing.segments import scatter_reduce
from ctorch.frontend.ops.indexing.subscripts import index_put
from ctorch.frontend.ops.linalg.contractions import cross, einsum, inner, kron, tensordot
from ctorch.frontend.ops.linalg.factorizations import inverse, matrix_power, svd
from ctorch.frontend.ops.linalg.norms import cdist, dist, norm
from ctorch.frontend.ops.linalg.products import (
    addmm,
    addmv,
    baddbmm,
    bmm,
    dot,
    matmul,
    mm,
    mv,
    outer,
)
from ctorch.frontend.ops.linalg.solve import det, logdet, slogdet
from ctorch.frontend.ops.nn.convolution import conv2d
from ctorch.frontend.ops.nn.softmax import log_softmax, softmax
from ctorch.frontend.ops.pointwise.activations import relu, sigmoid, tanh
from ctorch.frontend.ops.pointwise.arithmetic import (
    abs,
    add,
    addcdiv,
    addcmul,
    div,
    floor_divide,
    fmod,
    lerp,
    mul,
    neg,
    pow,
    reciprocal,
    remainder,
    square,
    sub,
    true_divide,
)
from ctorch.frontend.ops.pointwise.comparison import (
    allclose,
    eq,
    equal,
    ge,
    gt,
    isclose,
    isfinite,
    isinf,
    isnan,
    isneginf,
    isposinf,
    le,
    lt,
    masked_fill,
    maximum,
    minimum,
    ne,
    where,
)
from ctorch.frontend.ops.pointwise.elementary import (
    exp,
    exp2,
    expm1,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logit,
    rsqrt,
    sqrt,
    xlogy,
)
from ctorch.frontend.ops.pointwise.error_function import erf, erfc, erfinv
from ctorch.frontend.ops.pointwise.logic import (
    bitwise_and,
    bitwise_left_shift,
    bitwise_not,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
)
from ctorch.frontend.ops.pointwise.rounding import (
    ceil,
    clamp,
    clamp_max,
    clamp_min,
    floor,
    frac,
    nan_to_num,
    round,
    sign,
    trunc,
)
from ctorch.frontend.ops.pointwise.trigonometry import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    deg2rad,
    hypot,
    rad2deg,
    sin,
    sinh,
    tan,
)
from ctorch.frontend.ops.random.distributions import bernoulli, multinomial, normal, poisson
from ctorch.frontend.ops.random.generator import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from ctorch.frontend.ops.random.sampling import (
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
)
from ctorch.frontend.ops.reduction.reductions import all, amax, amin, any, argmax, argmin, mean, sum
from ctorch.frontend.ops.reduction.scans import (
    cummax,
    cummin,
    cumprod,
    cumsum,
    diff,
    logcumsumexp,
    prod,
)
from ctorch.frontend.ops.reduction.sorting import (
    aminmax,
    argsort,
    kthvalue,
    max,
    median,
    min,
    sort,
    topk,
)
from ctorch.frontend.ops.reduction.statistics import (
    count_nonzero,
    logsumexp,
    nanmean,
    nansum,
    quantile,
    std,
    std_mean,
    var,
    var_mean,
)
from ctorch.frontend.ops.shape.diagonals import (
    diag,
    diag_embed,
    diagonal,
    eye,
    trace,
    tril,
    tril_indices,
    triu,
    triu_indices,
)
from ctorch.frontend.ops.shape.joining import cat, column_stack, dstack, hstack, stack, vstack
from ctorch.frontend.ops.shape.rearranging import (
    flip,
    fliplr,
    flipud,
    repeat_interleave,
    roll,
    rot90,
    tile,
)
from ctorch.frontend.ops.shape.reshaping import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_shapes,
    broadcast_tensors,
    broadcast_to,
    meshgrid,
    movedim,
    ravel,
    swapaxes,
    unflatten,
)
from ctorch.frontend.ops.shape.splitting import chunk, split, tensor_split
from ctorch.frontend.ops.shape.views import (
    flatten,
    narrow,
    permute,
    reshape,
    select,
    squeeze,
    t,
    transpose,
    unbind,
    unsqueeze,
)
from ctorch.frontend.tensor import Tensor, is_complex, is_floating_point, is_tensor, numel
from ctorch.frontend.tensor.host import as_tensor, from_numpy, tensor
from ctorch.frontend.tensor.outputs import accepting_out as _accepting_out
from ctorch.frontend.tensor.printing import describe, set_printoptions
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

__version__ = "0.1.0"

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
newaxis = None

# PyTorch's second names for the same functions.
absolute, negative, subtract, multiply, divide = abs, neg, sub, mul, div
arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
clip, concat, concatenate, moveaxis, swapdims = clamp, cat, cat, movedim, transpose

globals().update(_accepting_out(globals()))

# The layers above the frontend load on first use, which keeps `import ctorch` quick.
if _typing.TYPE_CHECKING:
    from ctorch import (
        accelerator,
        amp,
        autograd,
        backends,
        cuda,
        distributed,
        extension,
        func,
        io,
        linalg,
        nn,
        npu,
        onnx,
        optim,
        plan,
        random,
        serialization,
        testing,
        utils,
    )
    from ctorch.amp import GradScaler
    from ctorch.io import load, save
    from ctorch.nn._summary import summary
    from ctorch.nn.functional import cosine_similarity
    from ctorch.plan import compile
    from ctorch.utils.data import Transfer
else:
    _HOMES = {
        "GradScaler": "amp",
        "Transfer": "utils.data",
        "compile": "plan",
        "cosine_similarity": "nn.functional",
        "load": "io",
        "save": "io",
        "summary": "nn._summary",
    }

    def __getattr__(name):
        if name in _HOMES:
            return getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name.isidentifier() and _util.find_spec(f"{__name__}.{name}"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
