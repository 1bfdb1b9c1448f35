"""Cases of dtypes, edge shapes, rounding and layers."""

import numpy as np
from parity_support import INF, NAN, case, data, filled, leaf, refused, through, val, vals

# Dtypes


@case
def scalars_do_not_widen(T):
    """Dtype promotion: Python numbers and 0-d tensors set the kind, not the width."""
    ints, floats = T.tensor([1, 2], dtype=T.int32), T.tensor([1.0, 2.0])
    wide = T.tensor(0.5, dtype=T.float64)
    return vals(
        ints * 0.5,
        ints + 1,
        ints + T.tensor(1),
        ints * wide,
        floats * wide,
        floats.sum() * wide,
        floats.sum() / 3,
        floats.half() * 0.5,
        T.tensor([True, False]) + 1,
        2.5**ints,
    )


@case
def mixed_tensors_promote_like_pytorch(T):
    """Dtype promotion: an integer tensor never pushes a float tensor to float64."""
    names = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    made = {name: T.tensor([1, 0]).to(getattr(T, name)) for name in names}
    return {f"{a} * {b}": val(made[a] * made[b]) for a in names for b in names}


@case
def integer_inputs_and_default_dtypes(T):
    """Dtype promotion: float results of integer inputs are float32, sums are int64."""
    n, small = T.tensor([1, 4, 9]), T.tensor([200, 100], dtype=T.uint8)
    results = vals(
        n / 2,
        n / n,
        n.sqrt(),
        small.log(),
        n.sigmoid(),
        small.sum(),
        small.cumsum(0),
        (n > 2).sum(),
        small + small,
        T.tensor([1, 2.5]),
        T.arange(0, 1, 0.25),
        T.full((2,), 7),
        T.tensor(np.ones(2)),
    )
    return results, refused(lambda: n.mean())


@case
def numpy_scalars_as_operands(T):
    """NumPy interop: a NumPy scalar on either side keeps the tensor, its dtype and its graph."""
    x = data(T, 3, grad=True)
    outs = [np.float64(1.5) * x, x / np.sqrt(2.0), np.float32(2) - x, x + np.int64(3)]
    return [(isinstance(y, T.Tensor), through(T, y, x)) for y in outs]


@case
def mismatches_are_runtime_errors(T):
    """Error classes: lossy casts, mixed matmuls and bad shapes raise what PyTorch raises."""
    ints, single, double = T.tensor([1, 2]), T.ones(2, 2), T.ones(2, 2, dtype=T.float64)
    three, tracked = T.ones(3), data(T, 2, grad=True) * 2
    calls = {
        "float into int": lambda: ints.mul_(0.5),
        "mixed matmul": lambda: single @ double,
        "no broadcast": lambda: single + three,
        "matmul shapes": lambda: single @ three,
        "bad reshape": lambda: single.reshape(3),
        "truth of many": lambda: bool(single),
        "grad on int": lambda: ints.requires_grad_(),
        "numpy while tracked": lambda: tracked.numpy(),
        "backward of many": lambda: tracked.backward(),
    }
    return {name: refused(call) for name, call in calls.items()}, val(single.add_(double))


# 0-d and empty tensors


@case
def zero_dim_results_stay_tensors(T):
    """0-d tensors: NumPy returns immutable scalars where a writable array is needed."""
    total = (T.ones(3).sum() + 1).exp().log()
    alias = total.view(1)
    total.mul_(2)
    array = total.numpy()
    array[...] += 1
    x = leaf(T, 3.0)
    (x * x + x).backward()
    x.grad.add_(1)
    reduced = vals(
        total.sum(0), total.softmax(-1), total.argmax(), total.contiguous(), total.flatten()
    )
    return (
        type(array).__name__,
        array.shape,
        type(total.item()).__name__,
        vals(alias, x.grad),
        reduced,
    )


@case
def empty_batch_through_layers(T):
    """Empty tensors: a batch of none keeps its shapes and gives zero gradients."""
    nn = T.nn
    net = nn.Sequential(
        nn.Conv2d(2, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 5)
    )
    x = T.zeros(0, 2, 6, 6, requires_grad=True)
    return through(T, net(x).softmax(1), x, *net.parameters())


@case
def reductions_over_nothing(T):
    """Empty tensors: identities where they exist, NaN for a mean, an error for a maximum."""
    x = T.zeros(0, 3)
    results = vals(x.sum(0), x.prod(0), x.mean(0), x.mean(), x.amax(1), (x > 0).all(), x.t() @ x)
    return results, refused(lambda: x.max()), refused(lambda: x.reshape(0, -1))


# NumPy's floating-point warnings


@case
def infinities_come_without_warnings(T):
    """Leaked warnings: overflow, division by zero and invalid values are silent both ways."""
    x = leaf(T, [-200.0, -1.0, 0.0, 200.0])
    functions = [
        T.log,
        T.sqrt,
        T.exp,
        T.sigmoid,
        T.tanh,
        T.nn.functional.softplus,
        T.nn.functional.silu,
    ]
    return [through(T, f(x), x) for f in functions], vals(1 / x, x / 0, x * INF)


@case
def numpy_error_settings_are_the_users(T):
    """Leaked warnings: the user's NumPy error settings are neither changed nor obeyed."""
    x = leaf(T, [0.0, 1e-30, 1e30])
    before = np.geterr()
    with np.errstate(all="raise"):
        y = (x * x).log()
        y.sum().backward()
        inside = np.geterr()
    return before, inside, np.geterr(), vals(y, x.grad)


# Accumulation


@case
def half_precision_sums(T):
    """Low precision: float16 and bfloat16 reductions accumulate in float32."""
    out = {}
    for name in ("float16", "bfloat16"):
        ones = T.ones(6000, 2, dtype=getattr(T, name))
        out[name] = vals(
            ones.sum(0), ones.sum(), (ones * 300).mean(0), ones.cumsum(0)[-1], ones.t() @ ones
        )
    return out


@case
def long_float32_column_sums(T):
    """Summation accuracy: NumPy adds one row at a time along an axis that is not contiguous."""
    x = T.full((1_000_000, 2), 0.1)
    return vals(x.sum(0), x.mean(0), x.t().sum(1), x.cumsum(0)[-1], tolerance=(1e-4, 0))


@case
def variance_far_from_zero(T):
    """Summation accuracy: a large mean must not cancel the variance away."""
    x = data(T, 3, 32) + 3000
    normal = T.nn.functional.layer_norm(x, (32,))
    return vals(x.var(1), x.std(), normal, tolerance=(5e-3, 5e-3))


# Softmax and losses


@case
def attention_with_a_fully_masked_row(T):
    """Masked softmax: attention gives zeros for a row with no key, plain softmax gives NaN."""
    q, k, v = (data(T, 1, 2, 3, 4, seed=i, grad=True) for i in range(3))
    allowed = T.tensor([[True, False, True], [False, False, False], [True, True, True]])
    out = T.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=allowed)
    return through(T, out, q, k, v), val(data(T, 3, 3).masked_fill(~allowed, -INF).softmax(1))


@case
def cross_entropy_with_every_option(T):
    """Cross entropy: class weights, ignored rows and smoothing share one denominator."""
    logits, weight = data(T, 5, 3, grad=True), T.tensor([0.5, 2.0, 1.25])
    labels = T.tensor([2, -100, 0, 1, 1])
    out = {}
    for reduction in ("mean", "sum", "none"):
        for smoothing in (0.0, 0.15):
            loss = T.nn.functional.cross_entropy(
                logits, labels, weight=weight, reduction=reduction, label_smoothing=smoothing
            )
            out[f"{reduction} {smoothing}"] = through(T, loss, logits)
    return out


@case
def cross_entropy_with_unusable_labels(T):
    """Cross entropy: a label of -1 must not wrap around; all rows ignored gives NaN."""
    loss, logits = T.nn.functional.cross_entropy, data(T, 2, 3, grad=True)
    negative, large = T.tensor([0, -1]), T.tensor([3, 0])
    nothing = through(T, loss(logits, T.tensor([-100, -100])), logits)
    return refused(lambda: loss(logits, negative)), refused(lambda: loss(logits, large)), nothing


# Ties, NaN and singular points


@case
def gradients_of_tied_maxima(T):
    """Ties: max(), amax and maximum share the gradient, max(dim) gives it to the first."""
    x, y = leaf(T, [[4.0, 1.0, 4.0], [2.0, 2.0, 4.0]]), leaf(T, [4.0, 2.0, 0.0])
    return [
        through(T, x.max(), x),
        through(T, x.amax(1), x),
        through(T, x.max(1).values, x),
        through(T, x.min(1).values, x),
        through(T, T.maximum(x, y), x, y),
    ]


@case
def nan_is_not_swallowed(T):
    """NaN handling: relu, clamp, maximum and max pooling pass NaN on."""
    F = T.nn.functional
    x = T.tensor([-1.0, NAN, 2.0, -INF])
    image = T.tensor([[[[1.0, NAN, 5.0, 6.0], [3.0, 2.0, 8.0, 7.0]]]])
    return vals(
        F.relu(x),
        x.clamp(0, 1),
        x.clamp(min=0),
        T.maximum(T.zeros(4), x),
        x.max(),
        F.max_pool2d(image, 2),
    )


@case
def descending_sorts(T):
    """NaN handling: NaN sorts as the largest; descending is neither a reversal nor a negation."""
    x = T.tensor([2.0, NAN, -1.0, 2.0, INF, -1.0])
    unsigned = T.tensor([0, 255, 3, 0], dtype=T.uint8)
    return [
        vals(*T.sort(t, dim=0, descending=down, stable=True))
        for t in (x, unsigned)
        for down in (False, True)
    ]


@case
def power_gradients_at_zero(T):
    """Singular points: pow has defined gradients at a zero base and a zero exponent."""
    x = leaf(T, [0.0, -2.0, 3.0])
    base, exponent = leaf(T, [0.0, 0.0, 0.0, 2.0]), leaf(T, [0.0, 1.0, 2.5, 0.0])
    return [through(T, x**p, x) for p in (0, 1, 2, 3.0)], through(T, base**exponent, base, exponent)


@case
def signs_in_division(T):
    """Integer division: floor and remainder follow the divisor, trunc and fmod the dividend."""
    a, b = T.tensor([9, -9, 9, -9, 0]), T.tensor([4, 4, -4, -4, -4])
    return [
        vals(p // q, p % q, T.div(p, q, rounding_mode="trunc"), T.fmod(p, q), p // -2, -7 % q)
        for p, q in ((a, b), (a.float(), b.float()))
    ]


# Layers


@case
def batch_norm_running_statistics(T):
    """BatchNorm: the output uses the biased variance, the running value the unbiased one."""
    norm = filled(T, T.nn.BatchNorm2d(2, momentum=0.3))
    x = data(T, 2, 2, 1, 2, grad=True)
    norm(x * 3 + 1)
    training = through(T, norm(x), x, *norm.parameters())
    evaluating = through(T, norm.eval()(x), x, *norm.parameters())
    state = {name: val(t) for name, t in norm.state_dict().items()}
    return training, evaluating, state, norm.running_var.requires_grad


@case
def max_pool_ceil_mode(T):
    """Pooling: no window starts in the trailing padding, and padding never wins."""
    x = data(T, 1, 2, 7, 8, grad=True)
    settings = [(2, 2, 1, 1), (3, 2, 0, 1), (3, 4, 1, 1), (1, 2, 0, 1), (2, 3, 1, 2)]
    return [
        through(
            T,
            T.nn.functional.max_pool2d(x - 5, k, stride=s, padding=p, dilation=d, ceil_mode=True),
            x,
        )
        for k, s, p, d in settings
    ]


@case
def grouped_dilated_strided_convolution(T):
    """Convolution: groups, dilation and strides that leave input rows over, with gradients."""
    x, bias = data(T, 2, 4, 8, 9, grad=True), data(T, 8, seed=2, grad=True)
    out = []
    for groups, stride, dilation in [(2, (2, 3), (2, 1)), (4, 2, 1), (1, (3, 1), (1, 3))]:
        weight = data(T, 8, 4 // groups, 3, 2, seed=1, grad=True)
        y = T.nn.functional.conv2d(
            x, weight, bias, stride=stride, padding=(1, 0), dilation=dilation, groups=groups
        )
        out.append(through(T, y, x, weight, bias, tolerance=(1e-4, 1e-4)))
    return out
