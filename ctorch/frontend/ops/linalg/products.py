"""Matrix products."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import COMPLEX_DTYPES, NUMERIC_DTYPES, Spec, bool_
from ctorch.dispatch.dtypes import INEXACT_DTYPES
from ctorch.dispatch.spec import broadcast_shapes
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.mutation import check_fits
from ctorch.frontend.calling.promotion import OperandTypeError, as_scalar, number_as, promote
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.calling.spellings import taking_factors_first
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision, autocast_operand, autocasting
from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.core.handles import Number

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def check_same_dtype(*operands: Spec | None) -> None:
    """Raise if the dtypes differ. The shape rules of ops that do not promote call this."""
    names = list(dict.fromkeys(spec.dtype.name for spec in operands if spec is not None))
    if len(names) > 1:
        raise RuntimeError(
            f"the operands must have the same dtype, but got {' and '.join(names)}; "
            "convert one with .to(dtype)"
        )


def _matmul_rule(input: Spec, other: Spec) -> Spec:
    check_same_dtype(input, other)
    assert input.shape[:-2] == other.shape[:-2] and input.shape[-1] == other.shape[-2]
    return Spec.dense((*input.shape[:-1], other.shape[-1]), input.dtype)


# The operands have the same leading dimensions, which may be expanded, and two more.
MATMUL = Operation(
    "matmul(input, other)",
    _matmul_rule,
    dtypes=NUMERIC_DTYPES + COMPLEX_DTYPES,
    gradient=(
        lambda grad, other: call(MATMUL, grad, other.mT.conj_physical()),
        lambda grad, input: call(MATMUL, input.mT.conj_physical(), grad),
    ),
    computes_in_float32=True,
    autocast=Precision.LOWER,
)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and either operand may be a vector."""
    if not (isinstance(input, handles.Tensor) and isinstance(other, handles.Tensor)):
        refuse_foreign_tensors("matmul", input, other)
        raise OperandTypeError(f"matmul: expected two tensors, got {type(input)} and {type(other)}")
    left, right = input._handle.shape, other._handle.shape
    if not left or not right or left[-1] != right[-2:][0]:
        raise RuntimeError(
            f"matmul: shapes {list(left)} and {list(right)} cannot be multiplied; the last size of "
            "the first must equal the number of rows of the second"
        )
    if len(right) == 1:
        return as_base(matmul(input, other.unsqueeze(1)).squeeze(-1))
    if len(left) != 2 and len(right) == 2:  # one large product is faster than many small ones
        rows = input.reshape(prod(left[:-1]), left[-1])
        return as_base(call(MATMUL, rows, other).view(*left[:-1], right[1]))
    if len(left) == 1:
        return as_base(matmul(input.unsqueeze(0), other).squeeze(-2))
    if left[:-2] != right[:-2]:
        try:
            batch = broadcast_shapes(left[:-2], right[:-2])
        except RuntimeError as error:
            raise RuntimeError(f"matmul: the batch {error}") from None
        input, other = input.expand(batch + left[-2:]), other.expand(batch + right[-2:])
    return call(MATMUL, input, other)


def _product_of_ranks(caller: str, input: Tensor, other: Tensor, ranks: tuple[int, int]) -> Tensor:
    if (input.ndim, other.ndim) != ranks or input.shape[:-2] != other.shape[:-2]:
        raise RuntimeError(
            f"{caller}: expected {ranks[0]} and {ranks[1]} dimensions with no broadcasting, got "
            f"shapes {list(input.shape)} and {list(other.shape)}; use matmul()"
        )
    return matmul(input, other)


@autocasting(Precision.WIDEST, Precision.WIDEST)
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return _product_of_ranks("dot", input, tensor, (1, 1))


def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors, of which the first is conjugated."""
    return _product_of_ranks("vdot", input.conj_physical(), other, (1, 1))


@autocasting(Precision.WIDEST, Precision.LOWER)
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of the matrix `input`, [n, m], and the vector `vec`, [m]."""
    return _product_of_ranks("mv", input, vec, (2, 1))


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of the matrices `input`, [n, m], and `mat2`, [m, p]. Only `matmul` broadcasts."""
    return _product_of_ranks("mm", input, mat2, (2, 2))


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The matrix products of `input`, [batch, n, m], and `mat2`, [batch, m, p]."""
    return _product_of_ranks("bmm", input, mat2, (3, 3))


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of `input[i] * vec2[j]`, for two vectors."""
    if (input.ndim, vec2.ndim) != (1, 1):
        raise RuntimeError(
            f"outer: expected vectors, got {list(input.shape)} and {list(vec2.shape)}"
        )
    return input.unsqueeze(1) * vec2


def _plus_product(
    caller: str, input: Tensor, product: Tensor, beta: Number, alpha: Number
) -> Tensor:
    input = autocast_operand(Precision.LOWER, input)
    try:
        check_same_dtype(handles.spec_of(input), handles.spec_of(product))
        check_fits(input.shape, product.shape)
    except RuntimeError as error:
        raise RuntimeError(f"{caller}: {error}") from None
    beta, alpha = (number_as(input.dtype, as_scalar(caller, each)) for each in (beta, alpha))
    if beta == 0:  # not even NaN comes through, so the input may be unset memory
        input = input.masked_fill(input.new_ones((), dtype=bool_), 0)
    return (product if alpha == 1 else product * alpha).add(input, alpha=beta)


@taking_factors_first("beta", "alpha")
@autocasting(Precision.WIDEST, Precision.LOWER)
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    return _plus_product("addmv", input, mv(mat, vec), beta, alpha)


@taking_factors_first("beta", "alpha")
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    return _plus_product("addmm", input, mm(mat1, mat2), beta, alpha)


@taking_factors_first("beta", "alpha")
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _plus_product("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@taking_factors_first("beta", "alpha")
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    products = bmm(batch1, batch2)
    return _plus_product("addbmm", input, products.sum(0, dtype=products.dtype), beta, alpha)


@taking_factors_first("beta", "alpha")
@autocasting(Precision.OWN, Precision.LOWER)
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    whole, product = promote("addr", input, outer(vec1, vec2))
    return _plus_product("addr", whole, product, beta, alpha)


def _linear_rule(input: Spec, weight: Spec, bias: Spec | None) -> Spec:
    check_same_dtype(input, weight, bias)
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            f"an input of shape {list(input.shape)} and a weight of shape {list(weight.shape)} "
            "cannot be multiplied; the input's last size must be the layer's in_features"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"the bias has shape {list(bias.shape)}, not [{weight.shape[0]}]")
    return Spec.dense((*input.shape[:-1], weight.shape[0]), input.dtype)


def _linear_by_matmul(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(input, weight.t())
    return product if bias is None else product + bias


def _linear_backward_rule(
    grad: Spec, input: Spec, weight: Spec, needs: tuple[bool, ...]
) -> tuple[Spec | None, ...]:
    shapes = zip((input.shape, weight.shape, weight.shape[:1]), needs, strict=True)
    return tuple(Spec.dense(shape, grad.dtype) if needed else None for shape, needed in shapes)


def _linear_backward_by_matmul(
    grad: Tensor, input: Tensor, weight: Tensor, needs: tuple[bool, ...]
) -> tuple[Any, ...]:
    count = prod(input.shape[:-1])
    rows = grad.reshape(count, weight.shape[0])
    return (
        matmul(grad, weight.conj_physical()) if needs[0] else None,
        matmul(rows.t(), input.conj_physical().reshape(count, weight.shape[1]))
        if needs[1]
        else None,
        rows.sum(0) if needs[2] else None,
    )


LINEAR = Operation(
    "linear(input, weight, bias?)",
    _linear_rule,
    dtypes=NUMERIC_DTYPES + COMPLEX_DTYPES,
    gradient=lambda grad, input, weight, needs: call(LINEAR_BACKWARD, grad, input, weight, needs),
    decomposition=_linear_by_matmul,
    autocast=Precision.LOWER,
    computes_in_float32=True,
)
LINEAR_BACKWARD = Operation(
    "linear_backward(grad, input, weight; needs) -> (grad_input, grad_weight, grad_bias)",
    _linear_backward_rule,
    dtypes=INEXACT_DTYPES,
    decomposition=_linear_backward_by_matmul,
    computes_in_float32=True,
)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, over the last dimension of `input`. The bias broadcasts."""
    if isinstance(weight, handles.Tensor) and len(weight._handle.shape) == 1:
        product = as_base(call(LINEAR, input, weight.unsqueeze(0), None).squeeze(-1))
    elif isinstance(bias, handles.Tensor) and bias._handle.shape != weight._handle.shape[:1]:
        product = call(LINEAR, input, weight, None)
    else:
        return call(LINEAR, input, weight, bias)
    return product if bias is None else _plus_product("linear", bias, product, 1, 1)
