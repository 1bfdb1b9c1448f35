"""Products and factorizations."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, NUMERIC_DTYPES, Shape, float64, int64
from ctorch.testing._notation import NAN, WIDE_FLOATS, calling, holding, of, refusing
from ctorch.testing._sample import Input, Sample

_WELL_CONDITIONED = holding(
    [[[4, 1, -1], [0.5, 3, 1], [2, -1, 5]], [[0, 2, 1], [3, 0, 1], [1, 1, -4]]]
)

_MATMUL_SHAPES = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((3,), (2, 3, 4)),
    ((4, 2, 3), (3, 2)),
    ((2, 3), (4, 3, 2)),
    ((2, 1, 2, 3), (4, 3, 2)),
    ((2, 0), (0, 3)),
    ((0, 2, 3), (3, 2)),
]
_EQUATIONS: dict[str, list[Shape]] = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "b i j, b k j": [(2, 3, 4), (2, 5, 4)],
    "bhqd,bhkd->bqhk": [(2, 3, 4, 2), (2, 3, 5, 2)],
    "ii": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "ji": [(2, 3)],
    "i,j->ji": [(2,), (3,)],
    "ij,ij->": [(2, 3), (2, 3)],
    "ij,ij->i": [(2, 1), (1, 3)],
    "...ij,...j->...i": [(2, 1, 3, 4), (5, 4)],
    "...i->i": [(2, 3, 4)],
    "bn,anm,bm->ba": [(2, 3), (4, 3, 5), (2, 5)],
    ",i": [(), (3,)],
    "ij,jk": [(2, 0), (0, 3)],
}


def _unsigned(u: Any, s: Any, vh: Any) -> tuple[Any, ...]:
    """What every correct SVD agrees on, whichever signs and surplus vectors it chose."""
    count = s.shape[-1]
    left, right = u[..., :count], vh[..., :count, :]
    return s, left * left, right * right, left @ right, u.new_zeros(u.shape), vh.new_zeros(vh.shape)


def _svd_transposed(framework: Any, matrix: Any) -> tuple[Any, ...]:
    factors = framework.svd(matrix)
    return _unsigned(factors.U, factors.S, factors.V.mT)


def _full_svd(framework: Any, matrix: Any) -> tuple[Any, ...]:
    return _unsigned(*framework.linalg.svd(matrix))


SAMPLES = [
    calling("matmul", of(2, 3), of(3, 4), dtypes=NUMERIC_DTYPES),
    *(calling("matmul", of(*left), of(*right)) for left, right in _MATMUL_SHAPES),
    calling("dot", of(3), of(3), dtypes=NUMERIC_DTYPES),
    calling("mv", of(2, 3), of(3)),
    calling("mm", of(2, 3), of(3, 1)),
    calling("bmm", of(2, 3, 4), of(2, 4, 5), dtypes=FLOAT_DTYPES),
    calling("outer", of(2), of(3), dtypes=NUMERIC_DTYPES),
    calling("inner", of(2, 3), of(4, 2, 3)),
    calling("inner", of(), of(3)),
    Sample("kron", lambda T, x, y: T.kron(x.contiguous(), y.contiguous()), [(2, 3), (2, 1, 2)]),
    calling("cross", of(2, 3), of(1, 3), 1),
    calling("linalg.cross", of(3, 2), of(3, 2), dim=0),
    calling("addmm", of(4), of(2, 3), of(3, 4), beta=2, alpha=3, dtypes=NUMERIC_DTYPES),
    calling("addmm", holding([NAN]), of(2, 3), of(3, 4), beta=0),
    calling("Tensor.addmm_", of(2, 4), of(2, 3), of(3, 4)),
    calling("addmv", of(), of(2, 3), of(3), alpha=0.5),
    calling("baddbmm", of(3, 1), of(2, 3, 4), of(2, 4, 5), beta=0.5),
    calling("tensordot", of(2, 3, 4), of(3, 4, 5)),
    calling("tensordot", of(2, 3, 4), of(4, 5, 2), ([0, -1], [2, 0])),
    calling("tensordot", of(2), of(3), dims=0),
    *(
        calling("einsum", equation, *[of(*shape) for shape in shapes])
        for equation, shapes in _EQUATIONS.items()
    ),
    calling("einsum", "ij,j", [of(2, 3), of(3)], dtypes=(int64, *FLOAT_DTYPES)),
    calling("inverse", _WELL_CONDITIONED),
    calling("linalg.inv", of(0, 0)),
    *(calling("matrix_power", _WELL_CONDITIONED, power) for power in (1, 5, -2)),
    calling("matrix_power", of(2, 3, 3), 0, dtypes=(int64,)),
    *(
        Sample(f"svd of {shape}", _svd_transposed, [shape], WIDE_FLOATS)
        for shape in ((3, 3), (2, 5, 3), (2, 4))
    ),
    *(
        Sample(f"full svd of {shape}", _full_svd, [shape], WIDE_FLOATS)
        for shape in ((4, 2), (2, 4))
    ),
    Sample(
        "singular values alone", lambda T, x: T.svd(x, compute_uv=False).S, [(3, 2)], WIDE_FLOATS
    ),
    calling("linalg.svdvals", of(2, 3, 4)),
    calling("linalg.svdvals", of(0, 3)),
    refusing(RuntimeError, "matmul", of(2, 3), of(2, 3)),
    refusing(RuntimeError, "matmul", of(), of(3)),
    refusing(RuntimeError, "matmul", of(2, 2, 3), of(3, 3, 2)),
    refusing(RuntimeError, "mm", of(2, 2), Input((2, 2), dtype=float64)),
    refusing(RuntimeError, "mm", of(2, 2), of(2)),
    refusing(RuntimeError, "bmm", of(1, 2, 2), of(2, 2, 2)),
    refusing(RuntimeError, "dot", of(2), of(3)),
    refusing(RuntimeError, "outer", of(2, 2), of(3)),
    refusing(RuntimeError, "cross", of(2), of(2), 0),
    refusing(RuntimeError, "addmm", of(3, 2, 2), of(2, 2), of(2, 2)),
    refusing(RuntimeError, "tensordot", of(2, 3), of(2, 3), 1),
    *(
        refusing(RuntimeError, "einsum", equation, of(2, 3))
        for equation in ("i", "ii", "ij,j", "ij->k", "ij->ii", "i1")
    ),
    refusing(RuntimeError, "einsum", "i,i", of(2), of(3)),
    refusing(RuntimeError, "inverse", holding([[1, 2], [2, 4]])),
    refusing(RuntimeError, "inverse", of(2, 3)),
    refusing(RuntimeError, "inverse", of(2, 2), dtypes=(int64,)),
    refusing(RuntimeError, "svd", of(3)),
    refusing(RuntimeError, "svd", holding([[1, NAN], [2, 4]])),
]
