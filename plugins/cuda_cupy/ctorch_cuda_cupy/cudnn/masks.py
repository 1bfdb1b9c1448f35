"""Attention's mask as a bias that cuDNN computes rightly with, whatever its values.

cuDNN documents only that it adds the bias to the scores, so it is never shown two kinds of row.
A *blind* row hides every key, and its softmax would be NaN. A *swamped* row has only terms so large
that the scores are rounded away, such as -1e9: cuDNN's exponentials may overflow on them. Such a
row is given its mask less the largest term, and a query of zeros, which weighs the keys alike.
swamped.py gives the keys the gradient that those zeros withhold.
"""

from __future__ import annotations

from ctorch.dispatch import bool_, float16, float32
from ctorch_cuda_cupy.cudnn.swamped import adding_swamped_rows
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import Counter, Operand, Update, Write
from ctorch_cuda_cupy.generate.rows import Columns, PerRow, rowwise
from ctorch_cuda_cupy.generate.source import nothing
from ctorch_cuda_cupy.kernels.softmax import exponentials
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, filling

_SWAMPING = 2.0**24  # from here on, float32 has no room for the fraction of a score

_TERM = "(is_causal && column > query ? -infinity() : mask)"
# `shift` is 0 unless the row is swamped, and `spread` is the log-sum-exp of a swamped row's bias.
_BIAS = [
    "Exponentials<Real> powers;",
    *exponentials(_TERM),
    """const bool is_number = powers.total == powers.total;
    blind = is_number && powers.top == -infinity();
    shift = is_number && !blind && fabs(powers.top) >= swamping ? powers.top : 0;
    spread = log(powers.total);""",
    Columns(f"""
        const bool is_hidden = {_TERM} - powers.top <= -swamping;
        bias = blind ? blind_bias : is_hidden ? -infinity() : {_TERM} - shift;"""),
]


class Bias:
    """The launches before and after cuDNN's. `layout` and `query` are of the arrays that it gets.

    The bias is no larger than the mask, except that a causal one has a row for each query. One that
    `is_learned` has the shape of the mask's gradient, which cuDNN needs it to share.
    """

    def __init__(
        self, mask: Layout, query: Layout, keys: int, is_causal: bool, is_learned: bool = False
    ) -> None:
        sizes = [size if step else 1 for size, step in zip(mask.shape, mask.strides, strict=True)]
        self._mask = mask.viewed(tuple(sizes), mask.strides)
        rows = (*sizes[:2], query.shape[2] if is_causal else sizes[2])
        if is_learned:
            rows = (*mask.shape[:2], query.shape[2])
        self.layout = dense((*rows, keys), mask.dtype)
        self.query = dense(query.shape, query.dtype, query.order if query.order[3] == 3 else None)
        self._blind, self._shift = dense((*rows, 1), bool_), dense((*rows, 1), float32)
        self._statistics = dense((*query.shape[:3], 1), float32)
        self._query, self._is_causal, self._is_learned = query, is_causal, is_learned

    def _silencing(self) -> Routine:
        """From the query and `shift` to a query with zeros in the swamped rows."""
        arrays = {"query": self._query, "shift": self._shift}
        body, out = "out = query * (shift == 0);", Write(self.query)
        launch = elementwise("attention_query", self.query.shape, body, **arrays, out=out)
        return filling(launch, 2, self.query)

    def _preparing(self, blind_bias: float) -> Routine:
        """From the mask to the bias, and each row's `blind`, `shift` and `spread`."""
        operands: dict[str, Operand] = {"mask": self._mask, "bias": Write(self.layout)}
        operands |= {"blind": PerRow(self._blind), "shift": PerRow(self._shift)}
        operands |= {"spread": PerRow(self._shift), "query": Counter.along(2, 4)}
        operands |= {"is_causal": int(self._is_causal), "swamping": _SWAMPING}
        launch = rowwise(
            "attention_bias", self.layout.shape, _BIAS, **operands, blind_bias=blind_bias
        )
        return filling(launch, 1, self.layout, self._blind, self._shift, self._shift)

    def around_forward(self, launch: Routine, result: Layout) -> Routine:
        """`launch`, with the op's query and mask. A blind row sees all, and is cleared after."""
        prepare, silence = self._preparing(0.0), self._silencing()
        blind, statistics = self._blind, self._statistics
        clear = elementwise(
            "attention_clear", result.shape, "out *= !blind;", blind=blind, out=Update(result)
        )
        rows: dict[str, Operand] = {"blind": blind, "shift": self._shift, "out": Update(statistics)}
        body = "out = blind ? 0 : out + shift;"
        restore = elementwise("attention_statistics", statistics.shape, body, **rows)

        def masked(query: Array, key: Array, value: Array, mask: Array, *others: Array) -> None:
            (bias, blind, shift, _), (result, logsumexp) = prepare(mask), others[-2:]
            launch(silence(query, shift), key, value, bias, *others)
            clear(blind, result)
            restore(blind, shift, logsumexp)

        return masked

    def around_backward(
        self, launch: Routine, value: Layout, grad: Layout, grad_key: Layout, scale: float, p: float
    ) -> Routine:
        """Likewise. A blind row's saved log-sum-exp is 0, so -inf gives it weights of 0."""
        prepare, silence = self._preparing(float("-inf")), self._silencing()
        statistics = self._statistics
        rows: dict[str, Operand] = {"saved": statistics, "shift": self._shift}
        rows |= {"spread": self._shift, "out": Write(statistics)}
        body = "out = shift == 0 ? saved : spread;"
        unshift = elementwise("attention_statistics", statistics.shape, body, **rows)
        clear = self._clearing_the_future() if self._is_learned and self._is_causal else nothing
        complete: Routine = nothing
        if self.layout.dtype is not float16:  # whose largest number swamps nothing
            layouts = self._query, value, self.layout, self._shift, grad, grad_key
            complete = adding_swamped_rows(*layouts, scale, has_dropout=p > 0)

        def masked(query: Array, key: Array, value: Array, mask: Array, *others: Array) -> None:
            grad, output, logsumexp, *rest = others
            (bias, _, shift, spread), shifted = prepare(mask), empty(statistics)
            unshift(logsumexp, shift, spread, shifted)
            launch(silence(query, shift), key, value, bias, grad, output, shifted, *rest)
            clear(others[-4])  # the bias's gradient comes just before the other three
            complete(query, value, bias, shift, spread, grad, output, others[-2])

        return masked

    def _clearing_the_future(self) -> Routine:
        """cuDNN skips the tiles that `is_causal` hides, and need not write their gradient."""
        places = {"query": Counter.along(2, 4), "column": Counter.along(3, 4)}
        body, out = "out = column > query ? 0 : out;", Update(self.layout)
        return elementwise("attention_future", self.layout.shape, body, **places, out=out)
