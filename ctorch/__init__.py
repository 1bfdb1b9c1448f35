"""ctorch: tensors, autograd and neural networks with PyTorch's API, on pluggable devices."""

import importlib as _importlib
import importlib.util as _util
import typing as _typing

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
from ctorch.dispatch.dtypes import can_cast, promote_types
from ctorch.dispatch.registry import get_num_threads, set_num_threads
from ctorch.frontend.autocast import autocast, get_autocast_dtype, is_autocast_enabled
from ctorch.frontend.autograd.custom import custom_vjp
from ctorch.frontend.autograd.differentiate import grad_values as grad
from ctorch.frontend.autograd.tracking import detach
from ctorch.frontend.defaults import get_default_dtype, set_default_dtype
from ctorch.frontend.dlpack import from_dlpack
from ctorch.frontend.generator import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from ctorch.frontend.host import as_tensor, from_numpy, tensor
from ctorch.frontend.memory_formats import (
    channels_last,
    contiguous_format,
    memory_format,
    preserve_format,
)
from ctorch.frontend.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from ctorch.frontend.ops.activations import relu, sigmoid, tanh
from ctorch.frontend.ops.arithmetic import abs, add, div, floor_divide, fmod, mul, neg, pow, sub
from ctorch.frontend.ops.comparison import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    eq,
    ge,
    gt,
    isnan,
    le,
    lt,
    masked_fill,
    maximum,
    minimum,
    ne,
    where,
)
from ctorch.frontend.ops.conversion import clone
from ctorch.frontend.ops.convolution import conv2d
from ctorch.frontend.ops.creation import (
    arange,
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from ctorch.frontend.ops.elementary import cos, exp, floor, log, log1p, rsqrt, sin, sqrt
from ctorch.frontend.ops.indexed import nonzero
from ctorch.frontend.ops.joining import cat, stack
from ctorch.frontend.ops.products import matmul
from ctorch.frontend.ops.reductions import all, amax, amin, any, argmax, argmin, mean, sum
from ctorch.frontend.ops.sampling import rand, randint, randn, randperm
from ctorch.frontend.ops.softmax import log_softmax, softmax
from ctorch.frontend.ops.views import (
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
from ctorch.frontend.printing import describe_tensor as describe
from ctorch.frontend.printing import set_printoptions
from ctorch.frontend.promotion import result_type
from ctorch.frontend.size import Size
from ctorch.frontend.tensor import Tensor, is_tensor

__version__ = "0.1.0"

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64

# The layers above the frontend load on first use, which keeps `import ctorch` quick.
if _typing.TYPE_CHECKING:
    from ctorch import autograd, testing, utils
else:
    _HOMES = {
        "GradScaler": "amp",
        "Transfer": "utils.data",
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
