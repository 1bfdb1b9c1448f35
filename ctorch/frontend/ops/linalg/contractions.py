"""Products over named dimensions. Each comes down to `matmul` or to broadcasting."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.size import as_ints, wrap_dim
from ctorch.frontend.ops.linalg.products import matmul
from ctorch.frontend.ops.shape.joining import tensor_list

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class _Term(NamedTuple):
    """A tensor with a label for each dimension."""

    tensor: Tensor
    labels: list[Hashable]

    def sizes(self, labels: Sequence[Hashable]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[Hashable]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[Hashable]) -> _Term:
        dims = [dim for dim, label in enumerate(self.labels) if label not in kept]
        labels = [label for label in self.labels if label in kept]
        return _Term(self.tensor.sum(dims, dtype=self.tensor.dtype), labels) if dims else self


def _contract(left: _Term, right: _Term, kept: Collection[Hashable]) -> _Term:
    """The product of two terms, summed over the labels that are not `kept`."""
    left, right = left.summed_to({*kept, *right.labels}), right.summed_to({*kept, *left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in kept]
    inner = [label for label in shared if label not in kept]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]

    def matrices(term: _Term, down: list[Hashable], across: list[Hashable]) -> Tensor:
        shape = (*term.sizes(batch), prod(term.sizes(down)), prod(term.sizes(across)))
        return term.arranged(batch + down + across).reshape(shape)

    first, second = matrices(left, rows, inner), matrices(right, inner, columns)
    product = matmul(first, second) if inner else (first * second).contiguous()
    shape = left.sizes(batch + rows) + right.sizes(columns)
    return _Term(as_base(product.view(shape)), batch + rows + columns)


def _labels_of(subscripts: str, spare: int) -> list[Hashable]:
    """Letters, and for an ellipsis the numbers -`spare` to -1, so that those align at the end."""
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *range(-spare if ellipsis else 0, 0), *after]


def _term(subscripts: str, operand: Tensor) -> _Term:
    labels = _labels_of(subscripts, operand.ndim - len(subscripts.replace("...", "")))
    if len(labels) != operand.ndim:
        raise RuntimeError(f"einsum: {subscripts!r} does not fit shape {list(operand.shape)}")
    for label in labels.copy():
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if operand.shape[first] != operand.shape[second]:
                raise RuntimeError(f"einsum: {label} has two sizes in shape {list(operand.shape)}")
            operand = operand.diagonal(0, first, second)
            labels = [each for dim, each in enumerate(labels) if dim not in (first, second)]
            labels.append(label)
    return _Term(operand, labels)


def _broadcast(terms: list[_Term]) -> list[_Term]:
    """The terms without the dimensions of size 1 whose label is longer in another."""
    sizes: dict[Hashable, int] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                raise RuntimeError(
                    f"einsum: sizes {sizes[label]} and {size} of subscript "
                    f"{label if isinstance(label, str) else '...'} do not broadcast"
                )

    def trimmed(term: _Term) -> _Term:
        pairs = zip(term.labels, term.tensor.shape, strict=True)
        kept = [label for label, size in pairs if size == sizes.get(label, 1)]
        return _Term(term.tensor.view(term.sizes(kept)), kept)

    return [trimmed(term) for term in terms]


_SUBSCRIPTS = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Sums of products in Einstein's notation, as in `einsum("bij,bjk->bik", a, b)`.

    `equation` has a letter for each dimension of each operand, and after "->" those of the result.
    Any other letter is summed over, and "..." stands for dimensions that broadcast. Without the
    arrow, the result has those, and then the letters that occur once, in alphabetical order.

    The operands are multiplied from left to right, so their order decides the cost.
    """
    if not isinstance(equation, str):
        raise TypeError("einsum: give the equation first, as a string such as 'ij,jk->ik'")
    given: Any = operands[0] if operands and isinstance(operands[0], list | tuple) else operands
    tensors = tensor_list("einsum", given)
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    parts = inputs.split(",")
    if len(parts) != len(tensors) or not all(
        re.fullmatch(_SUBSCRIPTS, s) for s in (*parts, output)
    ):
        raise RuntimeError(
            f"einsum: {equation!r} must have letters, and at most one '...', for each of the "
            f"{len(tensors)} operands"
        )
    terms = _broadcast([_term(*pair) for pair in zip(parts, tensors, strict=True)])
    known = {label for term in terms for label in term.labels}
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    wanted = _labels_of(output, sum(isinstance(label, int) for label in known))
    if len(known.intersection(wanted)) != len(wanted):
        raise RuntimeError(f"einsum: each subscript of {output!r} must come from an operand, once")
    result, *rest = terms
    while rest:
        term = rest.pop(0)
        result = _contract(
            result, term, {*wanted, *(label for each in rest for label in each.labels)}
        )
    arranged = result.summed_to(wanted).arranged(wanted)
    if len(tensors) > 1 and len(wanted) == len(known):  # nothing was summed: laid out as by `*`
        arranged = arranged.contiguous()
    return (
        arranged if arranged._version_counter is tensors[0]._version_counter else as_base(arranged)
    )


@autocasting(Precision.LOWER, Precision.WIDEST)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """The product summed over the last `dims` dimensions of `a` and the first of `b`.

    `dims` may instead be a pair of lists, with the dimensions of each.
    """
    dims = dims.tolist() if isinstance(dims, handles.Tensor) else dims
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(
                f"tensordot: dims must be from 0 to {min(a.ndim, b.ndim)}, got {dims}"
            )
        dims = list(range(-dims, 0)), list(range(dims))
    left, right = (
        [wrap_dim("tensordot", dim, tensor.ndim) for dim in as_ints("tensordot", (listed,))]
        for tensor, listed in zip((a, b), dims, strict=True)
    )
    if (
        len({*left}) != len({*right})
        or len(left) != len(right)
        or any(
            1 not in sizes and sizes[0] != sizes[1]
            for sizes in ((a.shape[i], b.shape[j]) for i, j in zip(left, right, strict=True))
        )
    ):
        raise RuntimeError(
            f"tensordot: dimensions {left} of {list(a.shape)} and {right} of {list(b.shape)} must "
            "pair up with equal sizes"
        )
    first = _Term(a, list(range(a.ndim)))
    second = _Term(b, [left[right.index(j)] if j in right else a.ndim + j for j in range(b.ndim)])
    first, second = _broadcast([first, second])
    return _contract(first, second, {*first.labels, *second.labels} - {*left}).tensor


def inner(input: Tensor, other: Tensor) -> Tensor:
    """The product summed over the last dimension of both. A scalar just multiplies."""
    if not (input.ndim and other.ndim):
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"inner: {list(input.shape)} and {list(other.shape)} must end alike")
    return tensordot(input, other, ([-1], [-1]))


@autocasting(Precision.LOWER, Precision.LOWER)
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products along `dim` of `x`, conjugated, and `y`. They broadcast."""
    return (x.conj_physical() * y).sum(dim)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    chain = tensor_list("multi_dot", tensors)
    ends, middle = {chain[0].ndim, chain[-1].ndim}, {each.ndim for each in chain[1:-1]}
    if len(chain) < 2 or not (ends <= {1, 2} and middle <= {2}):
        raise RuntimeError(
            "multi_dot: needs two or more matrices, of which the first and last may be vectors; "
            f"got shapes {[list(each.shape) for each in chain]}"
        )
    sizes = [
        prod(chain[0].shape[:-1]),
        *(len(each) for each in chain[1:]),
        prod(chain[-1].shape[1:]),
    ]
    # For each run of the chain: the least cost of its product, and where that cuts it last.
    best = {(start, start + 1): (0, 0) for start in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for start, stop in enumerate(range(length, len(chain) + 1)):
            outer = sizes[start] * sizes[stop]
            best[start, stop] = min(
                (best[start, cut][0] + best[cut, stop][0] + outer * sizes[cut], cut)
                for cut in range(start + 1, stop)
            )

    # A function that calls itself is a cycle, so it must not close over the tensors.
    def product(chain: Sequence[Tensor], start: int, stop: int) -> Tensor:
        if cut := best[start, stop][1]:
            return matmul(product(chain, start, cut), product(chain, cut, stop))
        return chain[start]

    return product(chain, 0, len(chain))


def chain_matmul(*matrices: Tensor) -> Tensor:
    """The product of all `matrices`: the older spelling of `linalg.multi_dot`."""
    return matrices[0].clone() if len(matrices) == 1 else multi_dot(matrices)


def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block that is a multiple of `other` for each element of `input`."""
    ndim = max(input.ndim, other.ndim)
    outer, block = ((1,) * (ndim - each.ndim) + each.shape for each in (input, other))
    spaced = input.view([each for size in outer for each in (size, 1)])
    product = spaced * other.view([each for size in block for each in (1, size)])
    return as_base(product.contiguous().view([a * b for a, b in zip(outer, block, strict=True)]))


def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the vectors of length 3 along `dim`."""
    if input.ndim != other.ndim or input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(
            f"cross: shapes {list(input.shape)} and {list(other.shape)} must have equally many "
            f"dimensions, and size 3 in dimension {dim}"
        )
    return (input * other.roll(-1, dim) - input.roll(-1, dim) * other).roll(-1, dim)


@autocasting(accelerators=Precision.WIDEST)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of the vectors along `dim`, by default the first of length 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    return linalg_cross(input, other, dim=dim)
