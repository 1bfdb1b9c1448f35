"""Views, copies, and joining and cutting tensors."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import ALL_DTYPES, NUMERIC_DTYPES, float64, int64
from ctorch.testing._notation import calling, constant, holding, making, of, refusing
from ctorch.testing._sample import Input, Sample

_BLOCK = of(2, 3, 4)


def _written_through_diagonal(framework: Any, matrix: Any) -> Any:
    copy = matrix.clone()
    copy.diagonal(1).mul_(2)
    return copy


SAMPLES = [
    calling("permute", _BLOCK, (2, 0, -2), dtypes=ALL_DTYPES),
    calling("transpose", _BLOCK, 0, -1),
    calling("transpose", of(), 0, -1),
    calling("t", of(2, 3)),
    calling("swapaxes", _BLOCK, 0, 1),
    calling("movedim", _BLOCK, 0, -1),
    calling("movedim", _BLOCK, (2, 0), (0, 1)),
    Sample("T and mT", lambda T, x, y: (x.T, y.mT), [(2, 3), (2, 3, 4)]),
    calling("narrow", _BLOCK, 1, -2, 2, dtypes=ALL_DTYPES),
    calling("narrow", _BLOCK, -1, 4, 0),
    calling("select", _BLOCK, -1, -2, dtypes=ALL_DTYPES),
    calling("Tensor.expand", of(3, 1), 2, -1, 4, dtypes=ALL_DTYPES),
    calling("Tensor.expand", of(1), 0),
    calling("Tensor.expand_as", of(), constant(2, 3)),
    calling("broadcast_to", of(3), (2, 3)),
    calling("broadcast_tensors", of(3), of(2, 1), of()),
    calling("meshgrid", of(2), of(3), of(), indexing="ij"),
    calling("meshgrid", [of(2), of(3), of(4)], indexing="xy"),
    calling("Tensor.view", of(6), 2, -1, dtypes=ALL_DTYPES),
    calling("Tensor.view_as", of(6), constant(3, 2)),
    calling("reshape", _BLOCK, (4, -1)),
    calling("reshape", of(0, 3), (3, 0, 5)),
    calling("Tensor.reshape_as", of(2, 3), constant(6)),
    calling("flatten", _BLOCK, 1),
    calling("flatten", of()),
    calling("ravel", _BLOCK),
    calling("unflatten", _BLOCK, -1, (-1, 2)),
    calling("squeeze", of(1, 3, 1)),
    calling("squeeze", of(1, 3, 1), (1, -1)),
    calling("unsqueeze", of(2, 3), -2),
    calling("Tensor.unsqueeze_", of(2, 3), 0),
    calling("Tensor.transpose_", _BLOCK, 0, 2),
    *(calling(f"atleast_{ndim}d", of(), of(2), of(2, 3)) for ndim in (1, 2, 3)),
    calling("unbind", _BLOCK, 1),
    calling("split", _BLOCK, 3, -1),
    calling("split", of(0, 2), 2),
    calling("Tensor.split", _BLOCK, split_size=[1, 0, 2], dim=1),
    calling("chunk", of(5, 2), 4),
    calling("chunk", of(0), 2),
    calling("tensor_split", of(7), 3),
    calling("tensor_split", _BLOCK, [1, -1, 9], 2),
    calling("Tensor.unfold", of(2, 7, 2), 1, 3, 2),
    calling("cat", [of(2, 3), of(1, 3), of(0)], dtypes=ALL_DTYPES),
    calling("cat", [of(2, 3), Input((2, 1), dtype=float64)], dim=-1, dtypes=NUMERIC_DTYPES),
    calling("stack", [of(2, 3), of(2, 3)], -1),
    calling("stack", [of(), of()]),
    *(
        calling(name, [of(*shape), of(*shape)])
        for name in ("hstack", "vstack", "dstack", "column_stack")
        for shape in ((3,), (3, 2))
    ),
    calling("flip", _BLOCK, (0, -1), dtypes=ALL_DTYPES),
    calling("flip", of(), (0,)),
    calling("Tensor.flip", of(0, 2), 0),
    calling("fliplr", _BLOCK),
    calling("flipud", _BLOCK),
    *(calling("rot90", _BLOCK, turns, (2, 1)) for turns in (0, 1, 2, -1)),
    calling("roll", _BLOCK, 5),
    calling("roll", _BLOCK, (1, -6), (0, 2)),
    calling("roll", of(0), 1, 0),
    calling("Tensor.repeat", of(2, 3), 2, 1, 3),
    calling("Tensor.repeat", of(), (0, 2)),
    calling("tile", _BLOCK, (2,)),
    calling("repeat_interleave", of(2, 3), 2),
    calling("repeat_interleave", _BLOCK, 3, -2),
    calling("repeat_interleave", of(4, 2), holding([0, 2, 1, 0], int64), 0, output_size=3),
    calling("repeat_interleave", of(3), holding([2], int64), reads_values=True),
    calling("repeat_interleave", holding([2, 0, 1]), dtypes=(int64,), reads_values=True),
    calling("tril", _BLOCK, dtypes=ALL_DTYPES),
    calling("triu", of(4, 3), diagonal=-1),
    calling("Tensor.triu_", of(3, 3), 1),
    calling("tril", of(0, 3)),
    making("tril_indices", 3, 4, -1, reads_values=True),
    making("triu_indices", 3, 4, 1, reads_values=True),
    *(calling("diagonal", _BLOCK, offset, 2, 1) for offset in (0, 1, -2, 7)),
    calling("diagonal", _BLOCK, 1, 0, 2),
    Sample("write through diagonal", _written_through_diagonal, [(3, 4)]),
    calling("diag", of(3), -1, dtypes=ALL_DTYPES),
    calling("diag", of(3, 4), 1),
    calling("diag_embed", of(2, 3), 1, 2, 0),
    calling("trace", of(3, 4)),
    calling("Tensor.fill_diagonal_", of(7, 3), 9.0),
    calling("Tensor.fill_diagonal_", of(7, 3), 9.0, wrap=True),
    calling("Tensor.fill_diagonal_", of(2, 2, 2), 9.0),
    calling("clone", _BLOCK, dtypes=ALL_DTYPES),
    Sample(
        "copies of an expanded tensor",
        lambda T, x: (x.expand(2, 3, 4).clone(), x.expand(2, 3, 4).double()),
        [(3, 1)],
    ),
    calling("Tensor.contiguous", _BLOCK, dtypes=ALL_DTYPES),
    Sample(
        "channels last", lambda T, x: x.contiguous(memory_format=T.channels_last), [(2, 3, 4, 2)]
    ),
    *(calling("Tensor.to", of(2, 3, low=0), element, dtypes=ALL_DTYPES) for element in ALL_DTYPES),
    calling("Tensor.copy_", of(2, 3), Input((3,), 0, 3, dtype=float64), dtypes=ALL_DTYPES),
    refusing(RuntimeError, "permute", _BLOCK, (0, 0, 1)),
    refusing(IndexError, "transpose", _BLOCK, 0, 3),
    refusing(RuntimeError, "t", _BLOCK),
    refusing(RuntimeError, "movedim", _BLOCK, (0, 0), (1, 2)),
    refusing(RuntimeError, "narrow", _BLOCK, 0, 1, 2),
    refusing(IndexError, "select", _BLOCK, 0, 2),
    refusing(RuntimeError, "Tensor.expand", of(2), 3),
    refusing(RuntimeError, "broadcast_tensors", of(2), of(3)),
    refusing(RuntimeError, "meshgrid", of(2, 2), of(3), indexing="ij"),
    refusing(RuntimeError, "reshape", _BLOCK, (5, -1)),
    refusing(RuntimeError, "unflatten", _BLOCK, 1, (2, 2)),
    refusing(RuntimeError, "split", _BLOCK, [1, 2]),
    refusing(RuntimeError, "split", of(), 1),
    refusing(RuntimeError, "chunk", _BLOCK, 0),
    refusing(RuntimeError, "cat", [of(2, 3), of(2, 2)]),
    refusing(RuntimeError, "cat", [of(), of()]),
    refusing(RuntimeError, "stack", [of(2), of(3)]),
    refusing(RuntimeError, "flip", _BLOCK, (0, 0)),
    refusing(RuntimeError, "roll", _BLOCK, (1, 2), 0),
    refusing(RuntimeError, "Tensor.repeat", _BLOCK, 2),
    refusing(RuntimeError, "repeat_interleave", of(2), holding([1, -1], int64)),
    refusing(RuntimeError, "repeat_interleave", of(2), holding([1, 1, 1], int64)),
    refusing(RuntimeError, "tril", of(3)),
    refusing(RuntimeError, "diag", _BLOCK),
    refusing(RuntimeError, "diagonal", _BLOCK, 0, 1, 1),
    refusing(RuntimeError, "trace", of(3)),
]
